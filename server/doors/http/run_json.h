// The native API's requests, in protobuf's JSON.
#pragma once

#include <memory>

#include "server/doors/http/router.h"
#include "server/service/service.h"

namespace tensormill::http {

// Of a RunRequest. The codec's Encode fills in `reply`.
std::unique_ptr<service::Codec> DecodeRunJson(service::Service& service, const Call& call,
                                              std::shared_ptr<ReplyBody> reply);

}  // namespace tensormill::http
