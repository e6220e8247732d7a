#include "server/doors/grpc/methods.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "grpcpp/support/method_handler.h"
#include "kernels/core/status_macros.h"
#include "server/doors/grpc/compression.h"
#include "server/doors/grpc/context.h"

namespace tensormill::grpc_door {

using grpc::internal::RpcMethod;

void Methods::Add(const char* method, RpcMethod::RpcType type,
                  std::unique_ptr<grpc::internal::MethodHandler> handler) {
  const std::string& path = paths_.emplace_back(absl::StrCat("/", name_, "/", method));
  AddMethod(
      std::make_unique<grpc::internal::RpcServiceMethod>(path.c_str(), type, handler.release())
          .release());
}

void Methods::ServeRaw(const char* method, bool streaming, RawMethod::Decode decode) {
  const auto index = static_cast<int>(paths_.size());
  Add(method, RpcMethod::BIDI_STREAMING, nullptr);
  MarkMethodRaw(index);
  const auto await_call = [this, index](Context* context, RawStream* stream,
                                        grpc::ServerCompletionQueue* queue, void* tag) {
    RequestAsyncBidiStreaming(index, context, stream, queue, queue, tag);
  };
  raw_methods_.push_back({streaming, await_call, std::move(decode)});
}

void Methods::ServeUnary(const char* method, const Message& request_type, const Message& reply_type,
                         Token token, UnaryBody body) {
  const auto run = [this, &request_type, &reply_type, token, body = std::move(body)](
                       Methods* /*self*/, Context* context, const grpc::ByteBuffer* request_bytes,
                       grpc::ByteBuffer* reply_bytes) {
    const std::unique_ptr<Message> request(request_type.New());
    const std::unique_ptr<Message> reply(reply_type.New());
    const absl::Status status = [&] {
      if (token == Token::kNeeded) TM_RETURN_IF_ERROR(Authenticate(service_, *context));
      TM_RETURN_IF_ERROR(Parse(*request_bytes, *request));
      return body(*context, *request, *reply);
    }();
    if (!status.ok()) return ToGrpc(status);
    bool owned = false;
    return grpc::SerializationTraits<Message>::Serialize(*reply, reply_bytes, &owned);
  };
  using Handler = grpc::internal::RpcMethodHandler<Methods, grpc::ByteBuffer, grpc::ByteBuffer>;
  Add(method, RpcMethod::NORMAL_RPC, std::make_unique<Handler>(run, this));
}

void Methods::ServeStream(const char* method, std::function<absl::Status(Context&, Stream&)> body) {
  const auto run = [body = std::move(body)](Context* context, Stream* stream) {
    return ToGrpc(body(*context, *stream));
  };
  using Handler = grpc::internal::TemplatedBidiStreamingHandler<Stream, /*WriteNeeded=*/false>;
  Add(method, RpcMethod::BIDI_STREAMING, std::make_unique<Handler>(run));
}

absl::Status Methods::Parse(grpc::ByteBuffer bytes, Message& message) const {
  // What protobuf makes of these bytes is not counted, and some methods need no token.
  constexpr int64_t kMaxInflatedBytes = 256 << 10;
  if (IsCompressed(bytes)) {
    Engine& engine = service_.engine();
    const int64_t limit_bytes = engine.admission().options().max_message_bytes;
    const absl::Status status =
        Inflate(bytes, std::min(kMaxInflatedBytes, limit_bytes), engine.stores().pool);
    if (absl::IsResourceExhausted(status) && kMaxInflatedBytes < limit_bytes) {
      return absl::ResourceExhaustedError(
          absl::StrCat("there is no room to inflate the ", message.GetTypeName(),
                       ", which may take at most ", kMaxInflatedBytes, " bytes"));
    }
    TM_RETURN_IF_ERROR(status);
  }
  if (grpc::SerializationTraits<Message>::Deserialize(&bytes, &message).ok())
    return absl::OkStatus();
  return Invalid("the message is malformed, expected a ", message.GetTypeName());
}

}  // namespace tensormill::grpc_door
