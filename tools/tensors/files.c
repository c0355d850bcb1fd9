// Which tensors go with which files.
#include "tools/tensors/files.h"

#include "tools/failure.h"
#include "tools/file.h"

#include <stdlib.h>

static bool is_npy(const char *path) {
  return has_extension(path, ".npy");
}

bool check_tensor_paths(const char *const *paths, int num_paths) {
  for (int i = 0; i < num_paths; i++)
    if (!is_npy(paths[i]) && !has_extension(paths[i], ".safetensors"))
      return fail("%s: a tensor file must end in .npy or .safetensors", paths[i]);
  return true;
}

static tensor *first_unfilled(tensor *targets, int count) {
  for (int i = 0; i < count; i++)
    if (!targets[i].data)
      return &targets[i];
  return NULL;
}

static bool read_tensor_file(const char *path, tensor *targets, int count) {
  tensor *next = first_unfilled(targets, count);
  if (!next)
    return fail("%s: one file too many; the model takes %d input%s", path, count,
                count == 1 ? "" : "s");
  char *data;
  size_t size;
  bool succeeded = read_file(path, &data, &size) &&
                   at_place(path, is_npy(path) ? npy_read(data, size, next)
                                               : safetensors_read(data, size, targets, count));
  free(data);
  return succeeded;
}

bool read_tensor_files(const char *const *paths, int num_paths, tensor *targets, int count) {
  for (int i = 0; i < num_paths; i++)
    if (!is_npy(paths[i]))
      TRY(read_tensor_file(paths[i], targets, count));
  for (int i = 0; i < num_paths; i++)
    if (is_npy(paths[i]))
      TRY(read_tensor_file(paths[i], targets, count));
  const tensor *missing = first_unfilled(targets, count);
  return !missing || fail("no file gives input %d ('%s')", (int)(missing - targets), missing->name);
}

bool write_tensor_files(const char *const *paths, int num_paths, const tensor *sources, int count) {
  int num_npy = 0;
  for (int i = 0; i < num_paths; i++)
    num_npy += is_npy(paths[i]);
  if (num_npy && num_npy != count)
    return fail("the model gives %d result%s, but --output names %d .npy file%s", count,
                count == 1 ? "" : "s", num_npy, num_npy == 1 ? "" : "s");

  output_file *files = calloc(num_paths + 1, sizeof *files);
  if (!files)
    return fail("out of memory");
  bool succeeded = true;
  for (int i = 0, next = 0; succeeded && i < num_paths; i++) {
    succeeded = open_output(&files[i], paths[i]);
    if (succeeded && is_npy(paths[i]))
      npy_write(&sources[next++], files[i].stream);
    else if (succeeded)
      succeeded = at_place(paths[i], safetensors_write(sources, count, files[i].stream));
  }
  succeeded = close_outputs(files, num_paths, succeeded);
  free(files);
  return succeeded;
}
