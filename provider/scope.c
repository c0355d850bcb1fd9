#include "provider/scope.h"

#include <stdarg.h>
#include <stddef.h>
#include <stdio.h>
#include <stdlib.h>

const OrtApi *ort_api;

struct ort_block {
  struct ort_block *next;
  max_align_t data[];
};

OrtStatus *ort_fail(OrtErrorCode code, const char *format, ...) {
  char text[2048];
  int used = snprintf(text, sizeof text, "qopt: ");
  va_list args;
  va_start(args, format);
  vsnprintf(text + used, sizeof text - used, format, args);
  va_end(args);
  return ort_api->CreateStatus(code, text);
}

OrtStatus *ort_scope_run(ort_scope *scope, void (*work)(ort_scope *scope, void *user), void *user) {
  scope->failure = NULL;
  if (setjmp(scope->escape) == 0)
    work(scope, user);
  return scope->failure;
}

void ort_scope_free(ort_scope *scope) {
  for (struct ort_block *next; scope->blocks; scope->blocks = next) {
    next = scope->blocks->next;
    free(scope->blocks);
  }
}

void ort_check(ort_scope *scope, OrtStatus *status) {
  scope->failure = status;
  if (status)
    longjmp(scope->escape, 1);
}

void *ort_allocate(ort_scope *scope, size_t count, size_t size) {
  struct ort_block *block = calloc(1, sizeof *block + (count + 1) * size);
  if (!block) {
    scope->failure = ort_fail(ORT_FAIL, "out of memory");
    longjmp(scope->escape, 1);
  }
  block->next = scope->blocks;
  scope->blocks = block;
  return block->data;
}

char *ort_text(ort_scope *scope, const char *format, ...) {
  va_list args;
  va_start(args, format);
  int length = vsnprintf(NULL, 0, format, args);
  va_end(args);
  char *text = ORT_NEW(scope, char, length);
  va_start(args, format);
  vsnprintf(text, length + 1, format, args);
  va_end(args);
  return text;
}
