// The native API's requests.
#pragma once

#include <memory>

#include "server/service/service.h"

namespace tensormill::service {

// Of a RunRequest.
std::unique_ptr<Codec> DecodeRun(Service& service, Wire wire);

}  // namespace tensormill::service
