// A catalogue, as GetServerInfo tells it.
#pragma once

#include "server/service/catalogue.h"
#include "tensormill/v1/service.pb.h"

namespace tensormill::service {

void DescribeCatalogue(const Catalogue& catalogue, bool with_details,
                       v1::GetServerInfoResponse& reply);

}  // namespace tensormill::service
