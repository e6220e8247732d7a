#include "server/service/kserve/infer_codec.h"

#include <memory>
#include <utility>
#include <vector>

#include "kernels/core/status_macros.h"
#include "server/service/wire.h"

namespace tensormill::service::kserve {
namespace {

class InferCodec final : public Codec {
 public:
  InferCodec(Inference inference, bool on_stream)
      : inference_(std::move(inference)), on_stream_(on_stream) {}

  absl::StatusOr<Request> Decode(Wire wire, BufferPool& pool) {
    constexpr int kPath[] = {inference::ModelInferRequest::kRawInputContentsFieldNumber};
    Payloads payloads;
    TM_RETURN_IF_ERROR(payloads.Parse(wire, kPath, pool, inference_.message()));
    std::vector<InlineData> raw;
    for (const std::string& token : inference_.message().raw_input_contents())
      raw.push_back(payloads.Get(token));
    return inference_.Decode(raw, *this);
  }

  WireWriter Encode(Result& result, double seconds) override {
    auto [message, contents, wrote_state] = inference_.Encode(result, seconds);
    WireWriter writer;
    for (Block& block : contents)
      writer.AppendBytesField(message.kRawOutputContentsFieldNumber, std::move(block));
    if (on_stream_) (*message.mutable_parameters())["triton_final_response"].set_bool_param(true);
    writer.AppendFields(message);
    if (!on_stream_) return writer;

    inference::ModelStreamInferResponse envelope;
    envelope.set_error_message(std::string(result.status.message()));
    WireWriter outer;
    outer.AppendFields(envelope);
    outer.AppendMessageField(envelope.kInferResponseFieldNumber, std::move(writer));
    return outer;
  }

 private:
  Inference inference_;
  const bool on_stream_;
};

}  // namespace

std::unique_ptr<Codec> DecodeInfer(Inference inference, Wire wire, BufferPool& pool,
                                   bool on_stream) {
  auto codec = std::make_unique<InferCodec>(std::move(inference), on_stream);
  codec->request = codec->Decode(wire, pool);
  return codec;
}

}  // namespace tensormill::service::kserve
