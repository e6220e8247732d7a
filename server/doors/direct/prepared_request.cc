#include "server/doors/direct/prepared_request.h"

#include <algorithm>
#include <utility>

#include "kernels/core/status_macros.h"
#include "server/service/run_message.h"

namespace tensormill::direct {
namespace {

// A pipeline reorders its inputs, so a blank view is marked, and found again afterwards.
constexpr uint32_t kFirstBlankMark = 1U << 31;

// Gives how many there are.
absl::StatusOr<size_t> MarkBlankViews(v1::RunRequest& message) {
  uint32_t count = 0;
  const auto mark = [&](auto& tensors) {
    for (auto& tensor : tensors) {
      if (!tensor.has_shared_memory()) continue;
      v1::SharedMemory& view = *tensor.mutable_shared_memory();
      if (view.attached() > kMaxAttached) {
        return Invalid("attached is ", view.attached(), ", expected at most ", kMaxAttached);
      }
      if (view.name().empty() && view.attached() == 0) view.set_attached(kFirstBlankMark + count++);
    }
    return absl::OkStatus();
  };
  TM_RETURN_IF_ERROR(mark(*message.mutable_inputs()));
  TM_RETURN_IF_ERROR(mark(*message.mutable_outputs()));
  return count;
}

}  // namespace

class PreparedRequest::FilledCodec final : public service::Codec {
 public:
  explicit FilledCodec(PreparedRequest& prepared) : prepared_(prepared) {}

  service::WireWriter Encode(Result& result, double /*seconds*/) override {
    return result.status.ok() ? prepared_.Encode(result) : service::WireWriter();
  }

 private:
  PreparedRequest& prepared_;
};

absl::StatusOr<std::unique_ptr<PreparedRequest>> PreparedRequest::Make(
    service::Service& service, const v1::RunRequest& message) {
  if (message.plan_only()) return Invalid("plan_only is set, expected a request that runs");
  auto prepared = std::make_unique<PreparedRequest>(service, message.SerializeAsString());
  std::string_view op;
  TM_RETURN_IF_ERROR(prepared->Decode(service.catalogue(), op));
  return prepared;
}

absl::Status PreparedRequest::Decode(const std::shared_ptr<const service::Catalogue>& catalogue,
                                     std::string_view& op) {
  BufferPool& pool = service_.engine().stores().pool;
  v1::RunRequest message;
  message.ParseFromString(original_);
  size_t bytes = sizeof(PreparedRequest) + original_.size() + 2 * message.SpaceUsedLong();
  TM_ASSIGN_OR_RETURN(const size_t view_count, MarkBlankViews(message));
  std::vector<InlineData> placeholders;
  const auto resolve = [&](const std::string& raw) -> absl::StatusOr<InlineData> {
    if (raw.empty()) return placeholders.emplace_back(std::make_shared<const Block>());
    TM_ASSIGN_OR_RETURN(Block block, pool.Copy(raw));
    return std::make_shared<const Block>(std::move(block));
  };
  TM_ASSIGN_OR_RETURN(Request request,
                      service::DecodeRequest(*catalogue, pool, message, resolve, op));
  request.replies_with_values = false;
  TM_RETURN_IF_ERROR(FindBlanks(request, view_count, placeholders));
  const size_t key_bytes = message.state_key().size();  // which each resident tensor's name gains
  bytes += request.inputs.size() * (sizeof(Input) + key_bytes) +
           request.outputs.size() * (sizeof(Output) + 2 * key_bytes) +
           message.steps_size() * sizeof(Step);
  reservation_.reset();
  TM_ASSIGN_OR_RETURN(reservation_,
                      service_.engine().admission().ReservePrepared(static_cast<int64_t>(bytes)));
  message.mutable_steps()->DeleteSubrange(0, message.steps_size());
  details_.set_id(message.id());
  *details_.mutable_signatures() = message.if_signatures();
  message_ = std::move(message);
  request_ = catalogue->Keep(std::move(request));
  op_ = op;
  catalogue_ = catalogue;
  output_types_.clear();
  encoded_outputs_.clear();
  return absl::OkStatus();
}

absl::Status PreparedRequest::FindBlanks(const Request& request, size_t view_count,
                                         const std::vector<InlineData>& placeholders) {
  const int64_t max_body_bytes = service_.engine().admission().options().max_message_bytes;
  blank_views_.resize(view_count);
  blank_inputs_.resize(placeholders.size());
  body_bytes_ = static_cast<int64_t>(view_count * sizeof(Place));
  const auto note_view = [this](const auto& place, BlankView where) {
    const auto* view = std::get_if<SharedView>(&place);
    if (view != nullptr && view->attached - kFirstBlankMark < blank_views_.size()) {
      blank_views_[view->attached - kFirstBlankMark] = where;
    }
  };
  for (size_t i = 0; i < request.outputs.size(); ++i)
    note_view(request.outputs[i].destination, {true, i});
  for (size_t i = 0; i < request.inputs.size(); ++i) {
    const Input& input = request.inputs[i];
    note_view(input.source, {false, i});
    const auto* data = std::get_if<InlineData>(&input.source);
    const auto blank =
        data != nullptr ? std::ranges::find(placeholders, *data) : placeholders.end();
    if (blank == placeholders.end()) continue;
    blank_inputs_[blank - placeholders.begin()] = i;
    if (const absl::Status status = CheckType(*input.type); !status.ok())
      return At(status, "input ", i);
    body_bytes_ += input.type->bytes();
    if (body_bytes_ <= max_body_bytes) continue;
    return absl::ResourceExhaustedError(
        absl::StrCat("each call would have over ", max_body_bytes,
                     " bytes, which is the server's --max-message"));
  }
  return absl::OkStatus();
}

std::unique_ptr<service::Codec> PreparedRequest::Fill(Socket& body) {
  auto codec = std::make_unique<FilledCodec>(*this);
  codec->catalogue = service_.catalogue();
  if (catalogue_.lock() != codec->catalogue) {
    if (absl::Status status = Decode(codec->catalogue, codec->op); !status.ok()) {
      codec->request = std::move(status);
      return codec;
    }
  }
  codec->op = op_;
  codec->timeout_seconds = message_.timeout_seconds();
  codec->malformed = body.unread_body_bytes() != body_bytes_;
  absl::Status status =
      codec->malformed ? Invalid("the body has ", body.unread_body_bytes(), " bytes, expected ",
                                 body_bytes_, " for the prepared request's blanks")
                       : FillBlanks(body, codec->request.emplace(*request_));
  if (!status.ok()) codec->request = std::move(status);
  return codec;
}

absl::Status PreparedRequest::FillBlanks(Socket& body, Request& request) const {
  BufferPool& pool = service_.engine().stores().pool;
  for (const auto [is_output, index] : blank_views_) {
    Place place{};
    if (!body.ReadBody(&place, sizeof(place))) return body.status();
    SharedView& view = is_output ? std::get<SharedView>(request.outputs[index].destination)
                                 : std::get<SharedView>(request.inputs[index].source);
    view.attached = place.attached;
    view.offset_bytes = place.offset_bytes;
  }
  for (const size_t index : blank_inputs_) {
    Input& input = request.inputs[index];
    TM_ASSIGN_OR_RETURN(Block block, pool.Take(input.type->bytes()));
    if (!body.ReadBody(block.data(), block.bytes())) return body.status();
    input.source = std::make_shared<const Block>(std::move(block));
  }
  return absl::OkStatus();
}

service::WireWriter PreparedRequest::Encode(Result& result) {
  const std::span outputs =
      std::span(result.outputs).first(service::ReplyOutputCount(message_, result));
  if (!std::ranges::equal(outputs, output_types_, {}, &Result::Output::type)) {
    output_types_.clear();
    v1::RunResponse described;
    for (const Result::Output& output : outputs) {
      const v1::Output& asked = service::AskedOutput(message_, described.outputs_size());
      v1::Tensor& tensor = *described.add_outputs();
      service::DescribeOutput(asked, output, tensor);
      if (tensor.has_shared_memory()) tensor.mutable_shared_memory()->Clear();
      output_types_.push_back(output.type);
    }
    encoded_outputs_ = described.SerializeAsString();
  }
  service::DescribeRun(result, details_);
  const PreparedReplyHeader header{static_cast<uint32_t>(encoded_outputs_.size()),
                                   static_cast<uint32_t>(details_.ByteSizeLong())};
  service::WireWriter writer;
  writer.Reserve(sizeof(header) + header.outputs_bytes + header.details_bytes + 256);
  writer.AppendBytes({reinterpret_cast<const char*>(&header), sizeof(header)});
  writer.AppendBytes(encoded_outputs_);
  writer.AppendFields(details_);
  for (Result::Output& output : outputs) {
    if (output.data.data() == nullptr) continue;
    constexpr char kZeros[kOutputAlignment] = {};
    writer.AppendBytes({kZeros, static_cast<size_t>(-writer.size()) % kOutputAlignment});
    writer.AppendBlock(std::move(output.data), output.type.bytes());
  }
  return writer;
}

}  // namespace tensormill::direct
