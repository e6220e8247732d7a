// KServe's requests in protobuf's encoding.
#pragma once

#include <memory>

#include "server/service/kserve/inference.h"

namespace tensormill::service::kserve {

// Of a ModelInferRequest. The reply is a ModelInferResponse, or `on_stream` a
// ModelStreamInferResponse.
std::unique_ptr<Codec> DecodeInfer(Inference inference, Wire wire, BufferPool& pool,
                                   bool on_stream);

}  // namespace tensormill::service::kserve
