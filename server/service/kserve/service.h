// KServe's Open Inference Protocol, from message to message. A door checks the caller's token.
#pragma once

#include <memory>

#include "absl/status/status.h"
#include "inference/kserve.pb.h"
#include "server/service/kserve/inference.h"
#include "server/service/kserve/models.h"
#include "server/service/kserve/regions.h"
#include "server/service/service.h"

namespace tensormill::service::kserve {

// Thread-safe.
class KServe {
 public:
  explicit KServe(Service& service);

  // For Service::Submit.
  std::unique_ptr<Codec> DecodeInfer(Wire wire, const Peer& peer, bool on_stream) const;
  // For a door that has a codec of its own.
  Inference NewInference(const Peer& peer) const { return {service_, models_, regions_, peer}; }

  absl::Status ModelReady(const inference::ModelReadyRequest& request,
                          inference::ModelReadyResponse& reply) const;
  absl::Status ServerMetadata(inference::ServerMetadataResponse& reply) const;
  absl::Status ModelMetadata(const inference::ModelMetadataRequest& request,
                             inference::ModelMetadataResponse& reply) const;
  absl::Status ModelConfig(const inference::ModelConfigRequest& request,
                           inference::ModelConfigResponse& reply) const;
  absl::Status ModelStatistics(const inference::ModelStatisticsRequest& request,
                               inference::ModelStatisticsResponse& reply) const;
  absl::Status RepositoryIndex(const inference::RepositoryIndexRequest& request,
                               inference::RepositoryIndexResponse& reply) const;
  // These two block until the models have been read.
  absl::Status RepositoryModelLoad(const inference::RepositoryModelLoadRequest& request,
                                   Engine::StillWanted still_wanted);
  absl::Status RepositoryModelUnload(const inference::RepositoryModelUnloadRequest& request,
                                     Engine::StillWanted still_wanted);
  absl::Status SystemSharedMemoryRegister(
      const inference::SystemSharedMemoryRegisterRequest& request, const Peer& peer);
  absl::Status SystemSharedMemoryStatus(const inference::SystemSharedMemoryStatusRequest& request,
                                        const Peer& peer,
                                        inference::SystemSharedMemoryStatusResponse& reply) const;
  absl::Status SystemSharedMemoryUnregister(
      const inference::SystemSharedMemoryUnregisterRequest& request, const Peer& peer);
  absl::Status CudaSharedMemoryStatus(const inference::CudaSharedMemoryStatusRequest& request,
                                      inference::CudaSharedMemoryStatusResponse& reply) const;

  // The answers to the calls of Triton's extensions that this server lacks.
  static absl::Status NoCudaSharedMemory();
  static absl::Status NoLogSettings();
  static absl::Status NoTraceSettings();

  const Models& models() const { return models_; }

 private:
  Service& service_;
  const Models models_;
  Regions regions_;
};

}  // namespace tensormill::service::kserve
