// Triton's model repository extension, on top of reloads.
#include <map>
#include <string>

#include "kernels/core/status_macros.h"
#include "server/service/kserve/service.h"

namespace tensormill::service::kserve {
namespace {

absl::Status CheckRepository(const std::string& name) {
  if (name.empty()) return absl::OkStatus();
  return absl::UnimplementedError(
      absl::StrCat("repository_name is ", Quoted(name), ", expected none, which means --models"));
}

}  // namespace

absl::Status KServe::RepositoryIndex(const inference::RepositoryIndexRequest& request,
                                     inference::RepositoryIndexResponse& reply) const {
  TM_RETURN_IF_ERROR(CheckRepository(request.repository_name()));
  std::map<std::string, absl::Status> states;
  // What is loaded serves on if the folder has gone.
  for (const ModelFile& file : service_.reloader().ListFiles().value_or(std::vector<ModelFile>())) {
    if (file.is_model() && CheckModelName(file.path).ok())
      states[file.name] = absl::UnavailableError("it has not been loaded");
  }
  for (const auto& [name, model] : models_.List()) states[name] = model.CheckReady();
  for (const auto& [name, state] : states) {
    if (request.ready() && !state.ok()) continue;
    auto& listed = *reply.add_models();
    listed.set_name(name);
    listed.set_version(kModelVersion);
    listed.set_state(state.ok() ? "READY" : "UNAVAILABLE");
    listed.set_reason(std::string(state.message()));
  }
  return absl::OkStatus();
}

absl::Status KServe::RepositoryModelLoad(const inference::RepositoryModelLoadRequest& request,
                                         Engine::StillWanted still_wanted) {
  TM_RETURN_IF_ERROR(CheckRepository(request.repository_name()));
  if (!request.parameters().empty()) {
    return absl::UnimplementedError(
        absl::StrCat("parameter ", Quoted(request.parameters().begin()->first),
                     " is not supported: a model is loaded only from its file in --models"));
  }
  const std::string& name = request.model_name();
  TM_ASSIGN_OR_RETURN(const v1::ReloadResponse changes,
                      service_.reloader().Await({.load = name}, still_wanted));
  for (const v1::ModelError& error : changes.errors()) {
    if (error.name() != name) continue;
    return Invalid(error.message(),
                   error.old_version_serves() ? "; its old version serves on" : "");
  }
  TM_ASSIGN_OR_RETURN(const Model model, models_.Find(name, ""));
  return model.failure();
}

absl::Status KServe::RepositoryModelUnload(const inference::RepositoryModelUnloadRequest& request,
                                           Engine::StillWanted still_wanted) {
  TM_RETURN_IF_ERROR(CheckRepository(request.repository_name()));
  for (const auto& [name, value] : request.parameters()) {
    if (name == "unload_dependents") continue;
    return Invalid("parameter ", Quoted(name), " is unknown, expected unload_dependents");
  }
  TM_ASSIGN_OR_RETURN(const Model model, models_.Find(request.model_name(), ""));
  if (model.pipeline == nullptr)
    return Invalid("model ", model.name, " is built in, expected one from --models");
  return service_.reloader().Await({.unload = model.name}, still_wanted).status();
}

}  // namespace tensormill::service::kserve
