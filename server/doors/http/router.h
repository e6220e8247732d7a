// Finds a request's route, checks who may call it, and gives it its body as plain bytes.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "server/doors/http/exchange.h"
#include "server/doors/http/json_events.h"
#include "server/doors/http/origin_guard.h"
#include "server/engine/admission/lane.h"

namespace tensormill::http {

// A request on its route.
struct Call {
  // The query's names and values, decoded.
  absl::StatusOr<std::vector<std::pair<std::string, std::string>>> Query() const;
  absl::Status StillWanted() const { return exchange->origin.deadline.Check(); }
  std::string_view body() const { return exchange->body.view(); }
  JsonBudget budget() const { return {*pool, exchange->origin.deadline}; }

  BufferPool* pool = nullptr;
  std::shared_ptr<Exchange> exchange;
  std::vector<std::string> arguments;    // what each * in the route's path stands for
  std::optional<int64_t> binary_offset;  // Inference-Header-Content-Length, on KServe's routes
};

inline bool IsPictureFile(std::string_view bytes) {
  return bytes.starts_with("\xFF\xD8\xFF") || bytes.starts_with("\x89PNG");
}

struct Route {
  // Needs no token, has no body, and is answered even under overload.
  using Open = std::function<Response()>;
  // May block, and has a small body.
  using Query = std::function<absl::StatusOr<Response>(const Call& call)>;
  // Has a body of up to the message limit, submits it, and must not block.
  using Run = std::function<void(const Call& call)>;

  const char* method;
  std::string path;
  std::variant<Open, Query, Run> handle;
  bool waits = false;  // whether a Query may wait for other calls, and so must not hold up the rest
};

class Router final : public Handler {
 public:
  Router(service::Service& service, OriginGuard guard, int threads);

  // Before the first request. The first route that fits is taken.
  void Add(Route route) { routes_.push_back(std::move(route)); }
  std::variant<Response, Acceptance> OnHead(const Head& head) override;

  // For work that is too long for a thread that connections share.
  void Offload(std::function<void()> work) {
    large_bodies_.Submit({.run = [] {}, .then = std::move(work)}, false);
  }
  // Submits the codec's request, and calls `respond` unless that fails.
  void Submit(const Call& call, std::unique_ptr<service::Codec> codec,
              std::function<void(const std::shared_ptr<Exchange>&)> respond);

 private:
  std::variant<Response, Acceptance> Accept(const Head& head, const Route& route,
                                            std::vector<std::string> arguments);
  void Dispatch(const Route& route, Call call, int64_t max_body_bytes);
  void Enqueue(Lane& lane, const Route& route, Call call, int64_t max_body_bytes);
  // Leaves the body in the exchange's two blocks, however it came.
  absl::Status Unpack(const Call& call, int64_t max_body_bytes);

  service::Service& service_;
  const OriginGuard guard_;
  std::vector<Route> routes_;
  const int64_t large_bytes_;
  // No kind of work waits behind a slower one.
  Lane small_bodies_;
  Lane large_bodies_;
  Lane queries_;
  Lane waiters_;
};

}  // namespace tensormill::http
