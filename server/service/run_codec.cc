#include "server/service/run_codec.h"

#include <memory>
#include <utility>

#include "server/service/run_message.h"

namespace tensormill::service {
namespace {

class RunCodec final : public Codec {
 public:
  RunCodec(Service& service, Wire wire) {
    constexpr int kPath[] = {v1::RunRequest::kInputsFieldNumber, v1::Tensor::kRawFieldNumber};
    Payloads payloads;
    const auto resolve = [&](const std::string& token) -> absl::StatusOr<InlineData> {
      return payloads.Get(token);
    };
    BufferPool& pool = service.engine().stores().pool;
    const absl::Status parsed = payloads.Parse(wire, kPath, pool, message_);
    catalogue = service.catalogue();
    request = parsed.ok() ? DecodeRequest(*catalogue, pool, message_, resolve, op) : parsed;
    timeout_seconds = message_.timeout_seconds();
    reply_out_of_order = message_.reply_out_of_order();
    malformed = payloads.malformed();
    values_by_default_ = request.ok() && request->replies_with_values;
  }

  WireWriter Encode(Result& result, double /*seconds*/) override {
    v1::RunResponse reply;
    reply.set_id(message_.id());
    WireWriter writer;
    if (!result.status.ok()) {
      reply.mutable_error()->set_code(result.status.raw_code());
      reply.mutable_error()->set_message(std::string(result.status.message()));
    } else {
      for (int i = 0; i < ReplyOutputCount(message_, result); ++i) {
        writer.AppendMessageField(v1::RunResponse::kOutputsFieldNumber,
                                  EncodeOutput(AskedOutput(message_, i), result.outputs[i]));
      }
      (message_.plan_only() ? DescribeNetworks : DescribeRun)(result, reply);
      *reply.mutable_signatures() = message_.if_signatures();
    }
    writer.AppendFields(reply);
    return writer;
  }

 private:
  WireWriter EncodeOutput(const v1::Output& asked, Result::Output& output) const {
    v1::Tensor tensor;
    DescribeOutput(asked, output, tensor);
    WireWriter writer;
    writer.AppendFields(tensor);
    if (output.data.data() == nullptr) return writer;
    if (asked.encoding() == v1::Output::DEFAULT ? values_by_default_
                                                : asked.encoding() == v1::Output::VALUES) {
      writer.AppendMessageField(v1::Tensor::kValuesFieldNumber, EncodeValues(output));
    } else {
      writer.AppendBytesField(v1::Tensor::kRawFieldNumber, std::move(output.data));
    }
    return writer;
  }

  v1::RunRequest message_;
  bool values_by_default_ = false;  // for the outputs of a request that lists none
};

}  // namespace

std::unique_ptr<Codec> DecodeRun(Service& service, Wire wire) {
  return std::make_unique<RunCodec>(service, wire);
}

}  // namespace tensormill::service
