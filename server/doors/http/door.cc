#include "server/doors/http/door.h"

#include <utility>

#include "server/doors/http/routes.h"

namespace tensormill::http {
namespace {

class MetricsHandler final : public Handler {
 public:
  explicit MetricsHandler(service::Service& service) : service_(service) {}

  // Its server has a thread of its own, which a scrape may keep.
  std::variant<Response, Acceptance> OnHead(const Head& head) override {
    if ((head.method == "GET" || head.method == "HEAD") &&
        head.target.substr(0, head.target.find('?')) == "/metrics") {
      return MetricsResponse(service_);
    }
    return Failure(absl::NotFoundError("this port has only GET /metrics; --http serves the rest"));
  }

 private:
  service::Service& service_;
};

}  // namespace

std::unique_ptr<Handler> MakeDoorHandler(service::Service& service, service::kserve::KServe& kserve,
                                         std::vector<std::string> hosts, int threads) {
  auto router = std::make_unique<Router>(service, OriginGuard(std::move(hosts)), threads);
  AddNativeRoutes(service, *router);
  AddKServeRoutes(service, kserve, *router);
  return router;
}

std::unique_ptr<Handler> MakeMetricsHandler(service::Service& service) {
  return std::make_unique<MetricsHandler>(service);
}

}  // namespace tensormill::http
