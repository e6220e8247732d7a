#include "server/doors/grpc/transport.h"

#include "server/doors/grpc/call.h"

namespace tensormill::grpc_door {

void Transport::Serve(std::span<const RawMethod> methods) {
  // gRPC keeps further callers waiting, unread, until one of these has been replaced.
  constexpr int kAwaitedCalls = 4;
  for (const RawMethod& method : methods) {
    for (int i = 0; i < kAwaitedCalls; ++i) AwaitCall(method);
  }
}

void Transport::StartThreads(int count) {
  pollers_.emplace([this](Pollers::Event& event) { return queue_->Next(&event.tag, &event.ok); },
                   [](Pollers::Event event) { Call::Complete(event.tag, event.ok); }, count);
}

void Transport::AwaitCall(const RawMethod& method) {
  (method.streaming ? MakeStreamCall(*this, method) : MakeUnaryCall(*this, method))->Await();
}

}  // namespace tensormill::grpc_door
