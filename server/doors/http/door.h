// The HTTP door, which docs/http.md describes, and the metrics port.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "server/doors/http/server.h"
#include "server/service/kserve/service.h"

namespace tensormill::http {

// `hosts` is as for OriginGuard. `threads` decode large bodies.
std::unique_ptr<Handler> MakeDoorHandler(service::Service& service, service::kserve::KServe& kserve,
                                         std::vector<std::string> hosts, int threads);
// Serves /metrics with no token, and nothing else.
std::unique_ptr<Handler> MakeMetricsHandler(service::Service& service,
                                            std::vector<std::string> hosts);

}  // namespace tensormill::http
