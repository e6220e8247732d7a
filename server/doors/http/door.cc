#include "server/doors/http/door.h"

#include <utility>

#include "server/doors/http/routes.h"

namespace tensormill::http {
namespace {

class MetricsHandler final : public Handler {
 public:
  MetricsHandler(service::Service& service, OriginGuard guard)
      : service_(service), guard_(std::move(guard)) {}

  // Its server has a thread of its own, which a scrape may keep.
  std::variant<Response, Acceptance> OnHead(const Head& head) override {
    // Beyond loopback, a Prometheus may know this host by any name.
    if (const absl::Status status = guard_.Check(head); head.on_loopback && !status.ok())
      return Failure(status);
    if ((head.method == "GET" || head.method == "HEAD") &&
        head.target.substr(0, head.target.find('?')) == "/metrics") {
      return MetricsResponse(service_);
    }
    return Failure(absl::NotFoundError("this port has only GET /metrics; --http serves the rest"));
  }

 private:
  service::Service& service_;
  const OriginGuard guard_;
};

}  // namespace

std::unique_ptr<Handler> MakeDoorHandler(service::Service& service, service::kserve::KServe& kserve,
                                         std::vector<std::string> hosts, int threads) {
  auto router = std::make_unique<Router>(service, OriginGuard(std::move(hosts)), threads);
  AddNativeRoutes(service, *router);
  AddKServeRoutes(service, kserve, *router);
  return router;
}

std::unique_ptr<Handler> MakeMetricsHandler(service::Service& service,
                                            std::vector<std::string> hosts) {
  return std::make_unique<MetricsHandler>(service, OriginGuard(std::move(hosts)));
}

}  // namespace tensormill::http
