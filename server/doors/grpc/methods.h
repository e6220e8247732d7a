// The methods of one gRPC service. They are listed here, and not by generated code, since that
// would parse a message before it has been inflated.
#pragma once

#include <deque>
#include <functional>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "google/protobuf/message.h"
#include "grpcpp/impl/codegen/proto_utils.h"
#include "grpcpp/impl/service_type.h"
#include "grpcpp/server_context.h"
#include "grpcpp/support/async_stream.h"
#include "grpcpp/support/sync_stream.h"
#include "server/service/service.h"

namespace tensormill::grpc_door {

using RawStream = grpc::ServerAsyncReaderWriter<grpc::ByteBuffer, grpc::ByteBuffer>;

// A method that is served as bytes, by the transport.
struct RawMethod {
  using Decode = std::function<std::unique_ptr<service::Codec>(service::Wire, const Peer&)>;

  bool streaming;
  std::function<void(grpc::ServerContext*, RawStream*, grpc::ServerCompletionQueue*, void* tag)>
      await_call;
  Decode decode;
};

class Methods final : public grpc::Service {
 public:
  using Context = grpc::ServerContext;
  using Message = google::protobuf::Message;
  using Stream = grpc::ServerReaderWriter<Message, grpc::ByteBuffer>;
  enum class Token : bool { kNeeded, kNotNeeded };

  // `name` is the service's, with its package.
  Methods(const service::Service& service, std::string name)
      : service_(service), name_(std::move(name)) {}

  // A unary method becomes a stream of one message. Callers see no difference, and gRPC then leaves
  // the message unread until it is asked for.
  void ServeRaw(const char* method, bool streaming, RawMethod::Decode decode);

  // A unary method that blocks one of gRPC's threads. `body` takes a Context, the request and the
  // reply, and gives an absl::Status.
  template <typename Body>
  void Serve(const char* method, Body body, Token token = Token::kNeeded) {
    ServeTyped(method, std::function(std::move(body)), token);
  }

  // A method that needs no token, and blocks a thread while it reads and writes for itself.
  void ServeStream(const char* method, std::function<absl::Status(Context&, Stream&)> body);

  // Of a message with no tensors in it, which may be compressed.
  absl::Status Parse(grpc::ByteBuffer bytes, Message& message) const;

  const std::string& name() const { return name_; }
  const std::vector<RawMethod>& raw_methods() const { return raw_methods_; }

 private:
  using UnaryBody = std::function<absl::Status(const Context&, const Message&, Message&)>;

  template <typename Request, typename Reply>
  void ServeTyped(const char* method,
                  std::function<absl::Status(const Context&, const Request&, Reply&)> body,
                  Token token) {
    ServeUnary(
        method, Request::default_instance(), Reply::default_instance(), token,
        [body = std::move(body)](const Context& context, const Message& request, Message& reply) {
          return body(context, static_cast<const Request&>(request), static_cast<Reply&>(reply));
        });
  }
  void ServeUnary(const char* method, const Message& request_type, const Message& reply_type,
                  Token token, UnaryBody body);
  void Add(const char* method, grpc::internal::RpcMethod::RpcType type,
           std::unique_ptr<grpc::internal::MethodHandler> handler);

  const service::Service& service_;
  const std::string name_;
  std::deque<std::string> paths_;  // gRPC points into these
  std::vector<RawMethod> raw_methods_;
};

}  // namespace tensormill::grpc_door
