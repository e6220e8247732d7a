// The part of TensorFlow Serving's API that ovmsclient speaks, as calls of KServe's.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "inference/tf_serving.pb.h"
#include "server/service/kserve/service.h"

namespace tensormill::service::kserve {

inline constexpr const char* kDefaultSignature = "serving_default";

// Of a PredictRequest. The reply is a PredictResponse.
std::unique_ptr<Codec> DecodePredict(Inference inference, Wire wire, BufferPool& pool);

absl::Status GetModelMetadata(const KServe& kserve,
                              const tensorflow::serving::GetModelMetadataRequest& request,
                              tensorflow::serving::GetModelMetadataResponse& reply);
absl::Status GetModelStatus(const KServe& kserve,
                            const tensorflow::serving::GetModelStatusRequest& request,
                            tensorflow::serving::GetModelStatusResponse& reply);

// The rest is for a door with an encoding of its own.

// KServe's name for the version that `spec` asks for.
absl::StatusOr<std::string> VersionOf(const tensorflow::serving::ModelSpec& spec);
// Inputs come in no order, so their names must give the one that an ONNX op needs.
absl::Status OrderInputs(const Model& model, std::vector<std::string>& names);
absl::StatusOr<tensorflow::serving::SignatureDefMap> SignaturesOf(
    const KServe& kserve, const tensorflow::serving::ModelSpec& spec);

}  // namespace tensormill::service::kserve
