// KServe's inference over HTTP: JSON, Triton's binary extension, and a body that is one tensor.
#pragma once

#include <memory>

#include "server/doors/http/router.h"
#include "server/service/kserve/inference.h"

namespace tensormill::http {

struct InferReply {
  ReplyBody body;
  // The outputs that follow the JSON. They may all be empty.
  std::vector<Block> binary;
  bool has_binary = false;
};

// `inference` has the model's name and version. The codec's Encode fills in `reply`.
std::unique_ptr<service::Codec> DecodeInferJson(service::kserve::Inference inference,
                                                const Call& call,
                                                std::shared_ptr<InferReply> reply);

// Takes long if there are both binary outputs and a body whose size is not known yet.
Response ToResponse(InferReply reply);

}  // namespace tensormill::http
