// libqopt_ort: qopt as a plugin execution provider of ONNX Runtime. These are its entry points.
#include "provider/session.h"

static const char *get_name(const OrtEpFactory *factory) {
  (void)factory;
  return "qopt";
}

static uint32_t get_vendor_id(const OrtEpFactory *factory) {
  (void)factory;
  return 0;
}

static const char *get_version(const OrtEpFactory *factory) {
  (void)factory;
  return qopt_version();
}

static OrtStatus *get_devices(OrtEpFactory *factory, const OrtHardwareDevice *const *hardware,
                              size_t num_hardware, OrtEpDevice **devices, size_t capacity,
                              size_t *count) {
  *count = 0;
  for (size_t i = 0; i < num_hardware && capacity > 0; i++) {
    if (ort_api->HardwareDevice_Type(hardware[i]) != OrtHardwareDeviceType_CPU)
      continue;
    ORT_TRY(ort_api->GetEpApi()->CreateEpDevice(factory, hardware[i], NULL, NULL, devices));
    *count = 1;
    break;
  }
  return NULL;
}

static OrtStatus *create_provider(OrtEpFactory *factory, const OrtHardwareDevice *const *devices,
                                  const OrtKeyValuePairs *const *metadata, size_t num_devices,
                                  const OrtSessionOptions *options, const OrtLogger *logger,
                                  OrtEp **provider) {
  (void)factory, (void)devices, (void)metadata, (void)num_devices;
  ort_session *session;
  ORT_TRY(ort_session_create(options, logger, &session));
  *provider = &session->provider;
  return NULL;
}

static void release_provider(OrtEpFactory *factory, OrtEp *provider) {
  (void)factory;
  ort_session_destroy((ort_session *)provider);
}

// Tensors stay in ONNX Runtime's own memory, but it calls these four without looking.

static OrtStatus *create_allocator(OrtEpFactory *factory, const OrtMemoryInfo *memory,
                                   const OrtKeyValuePairs *options, OrtAllocator **allocator) {
  (void)factory, (void)memory, (void)options;
  *allocator = NULL;
  return NULL;
}

static void release_allocator(OrtEpFactory *factory, OrtAllocator *allocator) {
  (void)factory, (void)allocator;
}

static OrtStatus *create_transfer(OrtEpFactory *factory, OrtDataTransferImpl **transfer) {
  (void)factory;
  *transfer = NULL;
  return NULL;
}

static bool is_stream_aware(const OrtEpFactory *factory) {
  (void)factory;
  return false;
}

static OrtEpFactory the_factory = {
    .ort_version_supported = ORT_NEEDED_VERSION,
    .GetName = get_name,
    .GetVendor = get_name,
    .GetVendorId = get_vendor_id,
    .GetVersion = get_version,
    .GetSupportedDevices = get_devices,
    .CreateEp = create_provider,
    .ReleaseEp = release_provider,
    .CreateAllocator = create_allocator,
    .ReleaseAllocator = release_allocator,
    .CreateDataTransfer = create_transfer,
    .IsStreamAware = is_stream_aware,
};

// ONNX Runtime looks these names up.
// NOLINTBEGIN(readability-identifier-naming,misc-use-internal-linkage)
QOPT_API OrtStatus *CreateEpFactories(const char *name, const OrtApiBase *base,
                                      const OrtLogger *logger, OrtEpFactory **factories,
                                      size_t capacity, size_t *count) {
  (void)name, (void)logger;
  const OrtApi *api = base->GetApi(ORT_NEEDED_VERSION);
  if (!api)
    return base->GetApi(1)->CreateStatus(ORT_FAIL, "qopt: needs ONNX Runtime 1.24 or later");
  ort_api = api;
  *count = capacity > 0;
  if (capacity > 0)
    factories[0] = &the_factory;
  return NULL;
}

QOPT_API OrtStatus *ReleaseEpFactory(OrtEpFactory *factory) {
  (void)factory;
  return NULL;
}
// NOLINTEND(readability-identifier-naming,misc-use-internal-linkage)
