// A method of a generated service that is served as bytes, by the transport.
#pragma once

#include <chrono>
#include <functional>
#include <string>
#include <utility>
#include <vector>

#include "google/protobuf/descriptor.h"
#include "grpcpp/server_context.h"
#include "grpcpp/support/async_stream.h"
#include "server/rpc/connection.h"
#include "server/rpc/exchange.h"

namespace tensormill::rpc {

using RawStream = grpc::ServerAsyncReaderWriter<grpc::ByteBuffer, grpc::ByteBuffer>;

struct RawMethod {
  bool streaming;
  std::function<void(grpc::ServerContext*, RawStream*, grpc::ServerCompletionQueue*, void* tag)>
      await_call;
  std::function<void(Exchange&)> handle;
};

template <typename Generated>
class WithRawMethods : public Generated::Service {
 public:
  const std::vector<RawMethod>& raw_methods() const { return raw_methods_; }

 protected:
  // A unary method becomes a stream of one message. Callers see no difference, and gRPC then leaves
  // the message unread until it is asked for.
  void ServeRaw(const char* name, std::function<void(Exchange&)> handle) {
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
    raw_methods_.push_back({method->client_streaming(), await_call, std::move(handle)});
  }

 private:
  std::vector<RawMethod> raw_methods_;
};

inline Clock::time_point DeadlineOf(const grpc::ServerContext& context) {
  const auto left = context.deadline() - std::chrono::system_clock::now();
  return left < std::chrono::years(1) ? Clock::now() + left : Clock::time_point::max();
}

// For a blocking method.
inline absl::Status CheckStillWanted(const grpc::ServerContext& context) {
  const std::atomic<bool> cancelled = context.IsCancelled();
  absl::Status status = Patience{.deadline = DeadlineOf(context)}.Check();
  status.Update(Patience{.cancelled = &cancelled}.Check());
  return status;
}

}  // namespace tensormill::rpc
