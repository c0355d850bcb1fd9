#include "tools/expectations.h"

#include "tools/failure.h"
#include "tools/program.h"

#include <stdlib.h>
#include <string.h>

enum { UNKNOWN_LINE = 0, NEXT_PLAIN_LINE = -1 };

struct expectation {
  qopt_severity severity;
  int written_at, line;
  const char *text;
  int length;
  bool is_met;
};

static bool skip(const char **cursor, const char *word) {
  size_t length = strlen(word);
  TRY(strncmp(*cursor, word, length) == 0);
  *cursor += length;
  *cursor += strspn(*cursor, " \t");
  return true;
}

/// Moves past "expected-SEVERITY", if the line has it.
static bool find_directive(const char **cursor, const char *end, qopt_severity *severity) {
  static const char prefix[] = "expected-";
  while ((*cursor = memmem(*cursor, end - *cursor, prefix, sizeof prefix - 1))) {
    *cursor += sizeof prefix - 1;
    for (*severity = QOPT_SEVERITY_ERROR; *severity <= QOPT_SEVERITY_REMARK; ++*severity)
      if (skip(cursor, severity_name(*severity)))
        return true;
  }
  return false;
}

static bool parse_line_number(const char **cursor, int last_plain_line, expectation *item) {
  if (!skip(cursor, "@")) {
    item->line = item->written_at;
  } else if (skip(cursor, "above")) {
    item->line = last_plain_line;
  } else if (skip(cursor, "below")) {
    item->line = NEXT_PLAIN_LINE;
  } else if (skip(cursor, "unknown")) {
    item->line = UNKNOWN_LINE;
  } else {
    TRY(**cursor == '+' || **cursor == '-');
    char *end;
    long offset = strtol(*cursor, &end, 10);
    TRY(end != *cursor && offset > -item->written_at && offset <= INT32_MAX - item->written_at);
    item->line = item->written_at + (int)offset;
    *cursor = end + strspn(end, " \t");
  }
  return true;
}

static bool parse_text(const char *cursor, const char *end, expectation *item) {
  TRY(strncmp(cursor, "{{", 2) == 0);
  item->text = cursor + 2;
  const char *close = memrchr(item->text, '}', end - item->text);
  TRY(close && close[-1] == '}');
  item->length = (int)(close - 1 - item->text);
  return true;
}

static bool add_expectation(expectations *expected, expectation item) {
  expectation *items = realloc(expected->items, (expected->count + 1) * sizeof *items);
  if (!items)
    return fail("out of memory");
  items[expected->count++] = item;
  expected->items = items;
  return true;
}

bool read_expectations(expectations *expected, const char *file, const char *text) {
  *expected = (expectations){.file = file};
  int last_plain_line = UNKNOWN_LINE, resolved = 0;
  for (int line = 1; *text; line++) {
    const char *cursor = text, *end = strchrnul(text, '\n');
    text = *end ? end + 1 : end;
    expectation item = {.written_at = line};
    if (!find_directive(&cursor, end, &item.severity)) {
      for (; resolved < expected->count; resolved++)
        if (expected->items[resolved].line == NEXT_PLAIN_LINE)
          expected->items[resolved].line = line;
      last_plain_line = line;
    } else if (parse_line_number(&cursor, last_plain_line, &item) &&
               parse_text(cursor, end, &item)) {
      TRY(add_expectation(expected, item));
    } else {
      return fail("%s:%d: write 'expected-%s [@+N|@-N|@above|@below|@unknown] {{text}}'", file,
                  line, severity_name(item.severity));
    }
  }
  return true;
}

void match_expectation(expectations *expected, const qopt_diagnostic *diagnostic) {
  const char *message = diagnostic->message;
  bool is_expected = false;
  for (int i = 0; i < expected->count; i++) {
    expectation *item = &expected->items[i];
    if (item->severity != diagnostic->severity || item->line != diagnostic->line ||
        !memmem(message, strlen(message), item->text, item->length))
      continue;
    is_expected = true;
    if (!item->is_met) {
      item->is_met = true;
      break;
    }
  }
  if (!is_expected) {
    fprintf(stderr, "%s: error: unexpected %s: %s\n",
            *diagnostic->location ? diagnostic->location : expected->file,
            severity_name(diagnostic->severity), message);
    expected->mismatches++;
  }
}

bool finish_expectations(expectations *expected) {
  for (int i = 0; i < expected->count; i++) {
    const expectation *item = &expected->items[i];
    if (item->is_met)
      continue;
    fprintf(stderr, "%s:%d: error: expected %s \"%.*s\" was not produced\n", expected->file,
            item->written_at, severity_name(item->severity), item->length, item->text);
    expected->mismatches++;
  }
  free(expected->items);
  return expected->mismatches == 0;
}
