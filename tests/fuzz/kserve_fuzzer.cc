// Any bytes as a ModelInferRequest, through its parameters and its translation to an answer.
#include "google/protobuf/stubs/logging.h"
#include "server/service/kserve/service.h"
#include "tests/fuzz/small_server.h"

namespace tensormill::fuzz {

extern "C" int LLVMFuzzerTestOneInput(const char* data, size_t size) {
  static SmallServer server;
  static const service::kserve::KServe kKServe(server.service);
  const google::protobuf::LogSilencer quiet;
  server.Call<inference::ModelStreamInferResponse>(
      {data, size}, [](service::Wire wire) { return kKServe.DecodeInfer(wire, {}, true); });
  return 0;
}

}  // namespace tensormill::fuzz
