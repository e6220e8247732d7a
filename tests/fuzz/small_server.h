// A service for fuzzers to hand messages to.
#pragma once

#include <cstdio>
#include <cstdlib>
#include <string_view>

#include "absl/functional/function_ref.h"
#include "google/protobuf/io/zero_copy_stream_impl_lite.h"
#include "tests/server/small_service.h"

namespace tensormill::fuzz {

inline void Require(bool holds, const char* promise) {
  if (holds) return;
  std::fprintf(stderr, "broken: %s\n", promise);
  std::abort();
}

// In pieces of a size that the bytes themselves choose.
class SlicedWire {
 public:
  explicit SlicedWire(std::string_view bytes)
      : size_(static_cast<int>(bytes.size())),
        stream_(bytes.data(), size_, bytes.empty() ? 1 : 1 + (uint8_t(bytes.back()) + size_) % 61) {
  }

  service::Wire wire() { return {stream_, size_}; }

 private:
  const int size_;
  google::protobuf::io::ArrayInputStream stream_;
};

struct SmallServer : service::SmallService {
  using SmallService::SmallService;

  // Whatever the bytes, one reply must come that `Reply` parses, and no memory may stay taken.
  template <typename Reply>
  void Call(std::string_view bytes,
            absl::FunctionRef<std::unique_ptr<service::Codec>(service::Wire)> decode) {
    const std::string reply = Submit(decode(SlicedWire(bytes).wire()),
                                     {.deadline = {Clock::now() + std::chrono::milliseconds(50)}});
    Require(Reply().ParseFromString(reply), "the reply parses");
    RequireNothingLeft();
  }

  void RequireNothingLeft() {
    engine.WaitUntilIdle();
    for (const ResidentInfo& info : engine.stores().residents.List("", Clock::now())) {
      engine.DeleteResident(info.name, std::nullopt, absl::OkStatus).IgnoreError();
    }
    Require(engine.stores().pool.usage().used_bytes == 0, "all memory is given back");
  }
};

}  // namespace tensormill::fuzz
