// Any bytes as a ModelInferRequest, through its parameters and its translation to an answer.
#include "google/protobuf/stubs/logging.h"
#include "server/service/kserve/infer_codec.h"
#include "tests/fuzz/small_server.h"

namespace tensormill::fuzz {

extern "C" int LLVMFuzzerTestOneInput(const char* data, size_t size) {
  static SmallServer server;
  static const service::kserve::Models kModels(server.core().pipelines);
  static const service::kserve::Regions kRegions(server.core().engine.stores().shared_memory);
  const google::protobuf::LogSilencer quiet;
  server.Exchange<inference::ModelStreamInferResponse>(
      {data, size}, [](service::Exchange& exchange) {
        service::kserve::HandleInfer(server.core(), kModels, kRegions, exchange);
      });
  return 0;
}

}  // namespace tensormill::fuzz
