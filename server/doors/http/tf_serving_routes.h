// TensorFlow Serving's REST API, which ovmsclient speaks. KServe's first protocol is a part of it.
#pragma once

#include "server/doors/http/router.h"
#include "server/service/kserve/service.h"

namespace tensormill::http {

void AddTfServingRoutes(service::Service& service, const service::kserve::KServe& kserve,
                        Router& router);

}  // namespace tensormill::http
