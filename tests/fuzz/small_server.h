// All of a server below its transport, for fuzzers to hand messages to.
#pragma once

#include <cstdio>
#include <cstdlib>
#include <future>
#include <string_view>
#include <vector>

#include "absl/functional/function_ref.h"
#include "kernels/cpu/backend.h"
#include "server/service/service.h"

namespace tensormill::fuzz {

inline void Require(bool holds, const char* promise) {
  if (holds) return;
  std::fprintf(stderr, "broken: %s\n", promise);
  std::abort();
}

// In slices whose sizes the bytes themselves choose.
inline grpc::ByteBuffer Sliced(std::string_view bytes) {
  std::vector<grpc::Slice> slices;
  while (!bytes.empty()) {
    const size_t size = std::min<size_t>(bytes.size(), 1 + (bytes.back() + bytes.size()) % 61);
    slices.emplace_back(bytes.data(), size);
    bytes.remove_prefix(size);
  }
  return {slices.data(), slices.size()};
}

class SmallServer {
 public:
  const service::Core& core() const { return core_; }

  // Whatever the bytes, one reply must come that `Reply` parses, and no memory may stay taken.
  template <typename Reply>
  void Exchange(std::string_view bytes, absl::FunctionRef<void(service::Exchange&)> handle) {
    const auto caller = std::make_shared<Caller>();
    service::Exchange exchange{.message = Sliced(bytes),
                               .replier = caller,
                               .on_stream = true,
                               .deadline = {Clock::now() + std::chrono::milliseconds(50)},
                               .arrival = Clock::now(),
                               .admission = Clock::now()};
    handle(exchange);
    Require(Reply().ParseFromString(caller->reply.get_future().get()), "the reply parses");
    engine_.WaitUntilIdle();
    for (const ResidentInfo& info : engine_.stores().residents.List("", Clock::now())) {
      engine_.DeleteResident(info.name, std::nullopt, absl::OkStatus).IgnoreError();
    }
    Require(engine_.stores().pool.usage().used_bytes == 0, "all memory is given back");
  }

 private:
  struct Caller final : service::Replier {
    void Accept(service::Ticket /*ticket*/, int64_t /*reply_bytes*/) override {}
    void Fail(const absl::Status& /*status*/) override { Require(false, "a stream goes on"); }
    void Reply(service::Ticket /*ticket*/, grpc::ByteBuffer& message) override {
      grpc::Slice whole;
      Require(message.DumpToSingleSlice(&whole).ok(), "the reply can be read");
      reply.set_value({whole.begin(), whole.end()});
    }

    std::promise<std::string> reply;
  };

  Engine engine_{
      {.memory_limit_bytes = 4 << 20, .resident_limit_bytes = 1 << 20, .borrowed_threads = 1},
      cpu::MakeBackend({.threads = 1}),
      {}};
  Gate gate_{{}};
  Metrics metrics_{engine_, gate_};
  service::Pipelines pipelines_;
  service::Guard guard_{""};
  std::atomic<bool> yes_ = true;
  service::Core core_{engine_, metrics_, pipelines_, guard_, yes_, yes_};
};

}  // namespace tensormill::fuzz
