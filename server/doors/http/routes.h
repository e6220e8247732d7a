// The HTTP door's routes, which docs/http.md lists. The router outlives its calls.
#pragma once

#include "server/doors/http/router.h"
#include "server/service/kserve/service.h"

namespace tensormill::http {

void AddNativeRoutes(service::Service& service, Router& router);
void AddKServeRoutes(service::Service& service, service::kserve::KServe& kserve, Router& router);

// What Prometheus scrapes.
Response MetricsResponse(service::Service& service);

}  // namespace tensormill::http
