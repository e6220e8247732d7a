// Any bytes as a ModelInferRequest and as a PredictRequest, through its parameters and its
// translation to an answer.
#include "google/protobuf/stubs/logging.h"
#include "server/service/kserve/service.h"
#include "server/service/kserve/tf_serving.h"
#include "tests/fuzz/small_server.h"

namespace tensormill::fuzz {

extern "C" int LLVMFuzzerTestOneInput(const char* data, size_t size) {
  static SmallServer server;
  static const service::kserve::KServe kKServe(server.service);
  const google::protobuf::LogSilencer quiet;
  server.Call<inference::ModelStreamInferResponse>(
      {data, size}, [](service::Wire wire) { return kKServe.DecodeInfer(wire, {}, true); });
  server.Call<tensorflow::serving::PredictResponse>({data, size}, [](service::Wire wire) {
    return DecodePredict(kKServe.NewInference({}), wire, server.engine.stores().pool);
  });
  return 0;
}

}  // namespace tensormill::fuzz
