// All of a server below its doors.
#pragma once

#include <future>
#include <memory>
#include <string>
#include <utility>

#include "kernels/cpu/backend.h"
#include "server/service/service.h"

namespace tensormill::service {

inline std::string Flatten(WireWriter message) {
  std::string bytes;
  for (const WireWriter::Piece& piece : message.pieces()) {
    bytes += piece.bytes;
    bytes.append(reinterpret_cast<const char*>(piece.block.data()), piece.block_bytes);
  }
  return bytes + message.tail();
}

struct SmallService {
  explicit SmallService(Service::Options options = {}, AdmissionOptions admission = {})
      : engine({.memory_limit_bytes = 4 << 20,
                .resident_limit_bytes = 1 << 20,
                .admission = std::move(admission),
                .borrowed_threads = 1},
               cpu::MakeBackend({.threads = 1}), {}),
        service(engine, std::move(options)) {}
  ~SmallService() { engine.WaitUntilIdle(); }

  // The reply's bytes, as a stream would send them.
  std::string Submit(std::unique_ptr<Codec> codec, const Origin& origin = {}) {
    std::promise<std::string> reply;
    service.Submit(
        std::move(codec), origin, [](int64_t /*reply_bytes*/) {},
        [&](const absl::Status& /*status*/, WireWriter message) {
          reply.set_value(Flatten(std::move(message)));
        });
    engine.WaitUntilIdle();
    return reply.get_future().get();
  }

  Engine engine;
  Service service;
};

}  // namespace tensormill::service
