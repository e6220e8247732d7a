// A method of a generated service that is served as bytes, by the transport.
#pragma once

#include <functional>
#include <memory>
#include <utility>
#include <vector>

#include "google/protobuf/descriptor.h"
#include "grpcpp/server_context.h"
#include "grpcpp/support/async_stream.h"
#include "server/service/codec.h"

namespace tensormill::grpc_door {

using RawStream = grpc::ServerAsyncReaderWriter<grpc::ByteBuffer, grpc::ByteBuffer>;

struct RawMethod {
  using Decode = std::function<std::unique_ptr<service::Codec>(service::Wire, const Peer&)>;

  bool streaming;
  std::function<void(grpc::ServerContext*, RawStream*, grpc::ServerCompletionQueue*, void* tag)>
      await_call;
  Decode decode;
};

template <typename Generated>
class WithRawMethods : public Generated::Service {
 public:
  const std::vector<RawMethod>& raw_methods() const { return raw_methods_; }

 protected:
  // A unary method becomes a stream of one message. Callers see no difference, and gRPC then leaves
  // the message unread until it is asked for.
  void ServeRaw(const char* name, RawMethod::Decode decode) {
    const auto* method = google::protobuf::DescriptorPool::generated_pool()
                             ->FindServiceByName(Generated::service_full_name())
                             ->FindMethodByName(name);
    const int index = method->index();
    this->MarkMethodStreamed(index, nullptr);
    this->MarkMethodRaw(index);
    const auto await_call = [this, index](grpc::ServerContext* context, RawStream* stream,
                                          grpc::ServerCompletionQueue* queue, void* tag) {
      this->RequestAsyncBidiStreaming(index, context, stream, queue, queue, tag);
    };
    raw_methods_.push_back({method->client_streaming(), await_call, std::move(decode)});
  }

 private:
  std::vector<RawMethod> raw_methods_;
};

}  // namespace tensormill::grpc_door
