#include "tools/failure.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

static char message[16384];

bool fail(const char *format, ...) {
  char text[sizeof message];
  va_list args;
  va_start(args, format);
  vsnprintf(text, sizeof text, format, args);
  va_end(args);
  memcpy(message, text, strlen(text) + 1);
  return false;
}

bool check(qopt_status status) {
  return status == QOPT_OK || fail("%s", qopt_last_error());
}

bool at_place(const char *place, bool succeeded) {
  return succeeded || fail("%s: %s", place, message);
}

const char *failure_message(void) {
  return message;
}
