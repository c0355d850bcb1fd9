#pragma once
static inline const char *qopt_rewrite_name(int index) {
  return index ? 0 : "concat-linear";
}
