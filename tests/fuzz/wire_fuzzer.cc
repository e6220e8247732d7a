// Any bytes as a RunRequest: the wire code must agree with the generated parser, and then the
// server must answer.
#include "google/protobuf/stubs/logging.h"
#include "server/service/run_codec.h"
#include "server/service/wire.h"
#include "tensormill/v1/service.pb.h"
#include "tests/fuzz/small_server.h"

namespace tensormill::fuzz {

void CompareParsers(std::string_view bytes) {
  constexpr int kPath[] = {v1::RunRequest::kInputsFieldNumber, v1::Tensor::kRawFieldNumber};
  v1::RunRequest expected;
  const bool valid = expected.ParseFromArray(bytes.data(), static_cast<int>(bytes.size()));
  BufferPool pool(1 << 30);
  service::Payloads payloads;
  v1::RunRequest got;
  const absl::Status status = payloads.Parse(SlicedWire(bytes).wire(), kPath, pool, got);
  Require(status.ok() == valid, "both parsers accept the same messages");
  if (!valid) return;
  for (v1::Tensor& tensor : *got.mutable_inputs()) {
    if (!tensor.has_raw()) continue;
    const Block& block = *payloads.Get(tensor.raw());
    tensor.set_raw(block.data(), block.bytes());
  }
  Require(got.SerializeAsString() == expected.SerializeAsString(), "both parsers read the same");
}

extern "C" int LLVMFuzzerTestOneInput(const char* data, size_t size) {
  static SmallServer server;
  const google::protobuf::LogSilencer quiet;
  CompareParsers({data, size});
  server.Call<v1::RunResponse>(
      {data, size}, [](service::Wire wire) { return service::DecodeRun(server.service, wire); });
  return 0;
}

}  // namespace tensormill::fuzz
