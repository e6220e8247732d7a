// KServe's requests.
#pragma once

#include <memory>

#include "server/service/kserve/models.h"
#include "server/service/kserve/regions.h"
#include "server/service/service.h"

namespace tensormill::service::kserve {

// Of a ModelInferRequest. The reply is a ModelInferResponse, or `on_stream` a
// ModelStreamInferResponse.
std::unique_ptr<Codec> DecodeInfer(Service& service, const Models& models, const Regions& regions,
                                   Wire wire, const Peer& peer, bool on_stream);

}  // namespace tensormill::service::kserve
