// Reads the archives that torch.export.save writes: a ZIP of one JSON graph and raw weights.
#include "import/aten/graph.h"
#include "import/aten/schema.h"
#include "runtime/memory.h"
#include "runtime/status.h"

#include <stdlib.h>
#include <string.h>
#include <zip.h>

/// Deflate shrinks nothing by more, so a larger claim in the directory is a lie.
enum { MAX_COMPRESSION_RATIO = 1100 };

static const char how_to_export[] = "write it with torch.export.save from PyTorch 2.9 or later";

typedef struct archive {
  qopt_context *context;
  const char *name;
  const char *bytes;
  size_t size;
  zip_source_t *source;
  zip_t *zip;
  qopt_label root; ///< The folder that holds everything, with its slash; it may be empty.

  json_t *program, *weights_config, *constants_config;
  aten_meta *metas; ///< What the constants' shapes and strides point into.
  qopt_bound_constant *constants;
  int num_constants;
  struct contents {
    zip_int64_t key; ///< The entry's index.
    const char *data;
    size_t size;
  } *loaded; ///< stb_ds map, so that tied weights stay one.
} archive;

static qopt_status open_zip(archive *a) {
  if (a->size < 4 || memcmp(a->bytes, "PK", 2) != 0)
    return qopt_fail(QOPT_INVALID_ARGUMENT, "%s: is %s, not a .pt2 archive; %s", a->name,
                     a->size == 0                         ? "empty"
                     : (unsigned char)a->bytes[0] == 0x80 ? "a pickle"
                                                          : "some other kind of file",
                     how_to_export);
  zip_error_t error;
  zip_error_init(&error);
  a->source = zip_source_buffer_create(a->bytes, a->size, 0, &error);
  a->zip = a->source ? zip_open_from_source(a->source, ZIP_RDONLY, &error) : NULL;
  qopt_status status = QOPT_OK;
  if (!a->zip) {
    zip_source_free(a->source);
    status = qopt_fail(QOPT_INVALID_ARGUMENT, "%s: the archive is truncated or damaged (%s)",
                       a->name, zip_error_strerror(&error));
  }
  zip_error_fini(&error);
  return status;
}

/// Whether some entry is `path` in some folder, which then goes to `a->root`.
static bool find_root(archive *a, const char *path) {
  for (zip_int64_t i = 0; i < zip_get_num_entries(a->zip, 0); i++) {
    const char *entry = zip_get_name(a->zip, i, 0);
    ptrdiff_t folder = entry ? (ptrdiff_t)strlen(entry) - (ptrdiff_t)strlen(path) : -1;
    if (folder >= 0 && strcmp(entry + folder, path) == 0 &&
        (folder == 0 || entry[folder - 1] == '/')) {
      a->root = qopt_labelf("%.*s", (int)folder, entry);
      return true;
    }
  }
  return false;
}

static qopt_status check_kind(archive *a) {
  const char *kind = NULL;
  if (find_root(a, "serialized_exported_program.json") || find_root(a, "data/weights/model.pt"))
    kind = "a legacy archive with pickled weights";
  else if (find_root(a, "data.pkl"))
    kind = "a pickled checkpoint from torch.save or torch.jit.save";
  else if (!find_root(a, "models/model.json"))
    kind = "an archive without models/model.json";
  return kind ? qopt_fail(QOPT_INVALID_ARGUMENT, "%s: is %s; %s", a->name, kind, how_to_export)
              : QOPT_OK;
}

static zip_int64_t locate(const archive *a, const char *path) {
  return zip_name_locate(a->zip, qopt_labelf("%s%s", a->root.text, path).text, 0);
}

/// Where an uncompressed entry lies in the archive's own bytes, or NULL. libzip has no call for
/// that, but reading the entry's start leaves its source just behind it.
static const char *find_in_place(const archive *a, const zip_stat_t *stat) {
  char start[QOPT_ALIGNMENT];
  zip_file_t *file = stat->comp_method == ZIP_CM_STORE && stat->size > sizeof start
                         ? zip_fopen_index(a->zip, stat->index, 0)
                         : NULL;
  if (!file)
    return NULL;
  bool was_read = zip_fread(file, start, sizeof start) == sizeof start;
  size_t offset = zip_source_tell(a->source) - sizeof start;
  zip_fclose(file);
  bool is_there = was_read && offset <= a->size && stat->size <= a->size - offset &&
                  memcmp(a->bytes + offset, start, sizeof start) == 0;
  return is_there ? a->bytes + offset : NULL;
}

/// Reading to the end is what makes libzip compare the checksum.
static bool read_whole(const archive *a, const zip_stat_t *stat, char *data) {
  zip_file_t *file = zip_fopen_index(a->zip, stat->index, 0);
  if (!file)
    return false;
  bool is_intact = zip_fread(file, data, stat->size + 1) == (zip_int64_t)stat->size &&
                   zip_fread(file, data + stat->size, 1) == 0;
  zip_fclose(file);
  return is_intact;
}

/// The caller frees `*copy`, which is NULL if the contents could stay in place.
static qopt_status read_entry(const archive *a, const char *path, bool may_borrow,
                              struct contents *contents, char **copy) {
  zip_stat_t stat;
  *contents = (struct contents){locate(a, path)};
  *copy = NULL;
  if (contents->key < 0 || zip_stat_index(a->zip, contents->key, 0, &stat) != 0)
    return qopt_fail(QOPT_INVALID_ARGUMENT, "%s: the archive lacks %s", a->name, path);
  contents->size = stat.size;
  contents->data = may_borrow ? find_in_place(a, &stat) : NULL;
  if (contents->data)
    return QOPT_OK;

  bool is_plausible = stat.size / MAX_COMPRESSION_RATIO <= a->size;
  contents->data = *copy = is_plausible ? qopt_allocate(stat.size + 1) : NULL;
  if (is_plausible && !*copy)
    return QOPT_OUT_OF_MEMORY;
  if (!is_plausible || !read_whole(a, &stat, *copy))
    return qopt_fail(QOPT_INVALID_ARGUMENT, "%s: %s in the archive is damaged", a->name, path);
  return QOPT_OK;
}

static qopt_status read_json(const archive *a, const char *path, json_t **json) {
  struct contents contents;
  char *copy;
  qopt_status status = read_entry(a, path, false, &contents, &copy);
  if (status == QOPT_OK)
    status = aten_parse_json(qopt_labelf("%s: %s", a->name, path).text, contents.data,
                             contents.size, json);
  free(copy);
  return status;
}

static qopt_status read_storage(archive *a, const char *path, struct contents *contents) {
  ptrdiff_t known = hmgeti(a->loaded, locate(a, path));
  if (known >= 0) {
    *contents = a->loaded[known];
    return QOPT_OK;
  }
  char *copy;
  qopt_status status = read_entry(a, path, true, contents, &copy);
  qopt_context_own(a->context, copy, free);
  hmputs(a->loaded, *contents);
  return status;
}

/// How many elements of storage a tensor reaches; QOPT_DIM_INVALID if its layout makes no sense.
static qopt_dim extent_of(const aten_meta *meta) {
  if (meta->offset < 0 || !qopt_dim_is_static(meta->offset))
    return QOPT_DIM_INVALID;
  qopt_dim end = qopt_dim_add(meta->offset, 1);
  for (int axis = 0; axis < meta->shape.rank; axis++) {
    qopt_dim length = meta->shape.dims[axis], stride = meta->strides[axis];
    if (!qopt_dim_is_static(length) || stride < 0 || stride >= QOPT_DIM_INVALID)
      return QOPT_DIM_INVALID;
    end = qopt_dim_add(end, qopt_dim_mul(length - 1, stride));
  }
  return qopt_shape_count(meta->shape) == 0 ? 0 : end;
}

static qopt_status read_weight(archive *a, const char *input, const char *stored) {
  const json_t *entry = json_object_get(json_object_get(a->weights_config, "config"), stored);
  const char *folder = entry ? "weights" : "constants";
  entry = entry ? entry : json_object_get(json_object_get(a->constants_config, "config"), stored);
  if (!entry)
    return qopt_fail(QOPT_INVALID_ARGUMENT, "%s: the archive has no value for '%s'", a->name,
                     stored);
  if (json_is_true(json_object_get(entry, "use_pickle")))
    return qopt_fail(QOPT_UNSUPPORTED,
                     "%s: '%s' is pickled, as tensor subclasses are; call run_decompositions({}) "
                     "on the exported program before saving it",
                     a->name, stored);
  aten_meta *meta = &a->metas[a->num_constants];
  const char *problem =
      aten_read_meta(a->context->mlir, json_object_get(entry, "tensor_meta"), meta);
  if (problem)
    return qopt_fail(QOPT_UNSUPPORTED, "%s: cannot load '%s': %s", a->name, stored, problem);

  struct contents storage;
  qopt_label path = qopt_labelf("data/%s/%s", folder, aten_text(entry, "path_name"));
  QOPT_TRY(read_storage(a, path.text, &storage));
  size_t element = qopt_format_bytes(meta->format, 1);
  qopt_dim extent = extent_of(meta);
  if (extent < 0 || (size_t)extent > storage.size / element)
    return qopt_fail(QOPT_INVALID_ARGUMENT, "%s: %s has %zu bytes, too few for '%s', a %s %s",
                     a->name, path.text, storage.size, stored, qopt_format_name(meta->format),
                     qopt_print_shape(meta->shape).text);
  a->constants[a->num_constants++] =
      (qopt_bound_constant){input,
                            {(void *)storage.data,
                             {kDLCPU},
                             meta->shape.rank,
                             qopt_format_to_dlpack(meta->format),
                             meta->shape.dims,
                             meta->strides,
                             extent > 0 ? meta->offset * element : 0}};
  return QOPT_OK;
}

static qopt_status check_byte_order(const archive *a) {
  struct contents order = {0};
  char *copy = NULL;
  qopt_status status =
      locate(a, "byteorder") < 0 ? QOPT_OK : read_entry(a, "byteorder", false, &order, &copy);
  if (status == QOPT_OK && order.size == 3 && memcmp(order.data, "big", 3) == 0)
    status = qopt_fail(QOPT_UNSUPPORTED, "%s: was written on a big-endian machine", a->name);
  free(copy);
  return status;
}

static qopt_status read_archive(archive *a) {
  QOPT_TRY(check_kind(a));
  QOPT_TRY(check_byte_order(a));
  QOPT_TRY(read_json(a, "models/model.json", &a->program));
  QOPT_TRY(read_json(a, "data/weights/model_weights_config.json", &a->weights_config));
  QOPT_TRY(read_json(a, "data/constants/model_constants_config.json", &a->constants_config));

  const json_t *specs = json_object_get(
      json_object_get(json_object_get(a->program, "graph_module"), "signature"), "input_specs");
  a->metas = calloc(json_array_size(specs) + 1, sizeof *a->metas);
  a->constants = calloc(json_array_size(specs) + 1, sizeof *a->constants);
  if (!a->metas || !a->constants)
    return qopt_fail(QOPT_OUT_OF_MEMORY, "out of memory");
  for (size_t i = 0; i < json_array_size(specs); i++) {
    const char *input, *stored;
    if (aten_read_stored_input(json_array_get(specs, i), &input, &stored))
      QOPT_TRY(read_weight(a, input, stored));
  }
  return QOPT_OK;
}

qopt_status qopt_import_pt2(qopt_context *context, const char *name, const void *data, size_t size,
                            MlirModule *module) {
  archive a = {context, name, data, size};
  QOPT_TRY(open_zip(&a));
  qopt_status status = read_archive(&a);
  if (status == QOPT_OK)
    status = aten_import_graph(context, name, a.program, a.constants, a.num_constants, module);
  json_decref(a.program);
  json_decref(a.weights_config);
  json_decref(a.constants_config);
  free(a.metas);
  free(a.constants);
  hmfree(a.loaded);
  zip_discard(a.zip);
  return status;
}
