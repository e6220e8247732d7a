// The native API's requests, in protobuf's JSON.
#pragma once

#include <memory>
#include <string_view>

#include "server/doors/http/reply_body.h"
#include "server/service/service.h"

namespace tensormill::http {

// Of a RunRequest. The codec's Encode fills in `reply`.
std::unique_ptr<service::Codec> DecodeRunJson(service::Service& service, std::string_view body,
                                              std::shared_ptr<ReplyBody> reply);

}  // namespace tensormill::http
