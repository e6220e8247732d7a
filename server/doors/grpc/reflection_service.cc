// gRPC's built-in reflection cannot read a message that gRPC has left compressed.
#include <set>

#include "absl/strings/str_cat.h"
#include "google/protobuf/descriptor.pb.h"
#include "grpc/reflection/v1alpha/reflection.pb.h"
#include "kernels/core/status_macros.h"
#include "kernels/core/text.h"
#include "server/doors/grpc/services.h"

namespace tensormill::grpc_door {
namespace {

using google::protobuf::FileDescriptor;
using grpc::reflection::v1alpha::ServerReflectionRequest;
using grpc::reflection::v1alpha::ServerReflectionResponse;

// The file comes first, and then all that it imports.
void DescribeFile(const FileDescriptor& file, std::set<const FileDescriptor*>& described,
                  ServerReflectionResponse& reply) {
  if (!described.insert(&file).second) return;
  google::protobuf::FileDescriptorProto proto;
  file.CopyTo(&proto);
  reply.mutable_file_descriptor_response()->add_file_descriptor_proto(proto.SerializeAsString());
  for (int i = 0; i < file.dependency_count(); ++i)
    DescribeFile(*file.dependency(i), described, reply);
}

absl::Status Reflect(const ServerReflectionRequest& request, const std::vector<std::string>& names,
                     ServerReflectionResponse& reply) {
  const auto& pool = *google::protobuf::DescriptorPool::generated_pool();
  const auto unknown = [](const char* kind, const std::string& name) {
    return absl::NotFoundError(absl::StrCat(kind, " ", Quoted(name), " is unknown"));
  };
  const auto describe = [&](const FileDescriptor* file, const char* kind, const std::string& name) {
    if (file == nullptr) return unknown(kind, name);
    std::set<const FileDescriptor*> described;
    DescribeFile(*file, described, reply);
    return absl::OkStatus();
  };
  switch (request.message_request_case()) {
    case ServerReflectionRequest::kListServices:
      for (const std::string& name : names)
        reply.mutable_list_services_response()->add_service()->set_name(name);
      return absl::OkStatus();
    case ServerReflectionRequest::kFileByFilename:
      return describe(pool.FindFileByName(request.file_by_filename()), "file",
                      request.file_by_filename());
    case ServerReflectionRequest::kFileContainingSymbol:
      return describe(pool.FindFileContainingSymbol(request.file_containing_symbol()), "symbol",
                      request.file_containing_symbol());
    case ServerReflectionRequest::kFileContainingExtension:
      return absl::NotFoundError("no message here has extensions");
    case ServerReflectionRequest::kAllExtensionNumbersOfType: {
      const std::string& type = request.all_extension_numbers_of_type();
      if (pool.FindMessageTypeByName(type) == nullptr) return unknown("type", type);
      reply.mutable_all_extension_numbers_response()->set_base_type_name(type);
      return absl::OkStatus();
    }
    default:
      return absl::UnimplementedError("the request asks for nothing that is known here");
  }
}

}  // namespace

std::unique_ptr<Methods> MakeReflectionService(const service::Service& service,
                                               std::vector<std::string> names) {
  auto methods = std::make_unique<Methods>(service, "grpc.reflection.v1alpha.ServerReflection");
  names.push_back(methods->name());
  methods->ServeStream(
      "ServerReflectionInfo", [&self = *methods, names = std::move(names)](
                                  grpc::ServerContext& /*context*/, Methods::Stream& call) {
        for (grpc::ByteBuffer bytes; call.Read(&bytes);) {
          ServerReflectionResponse reply;
          ServerReflectionRequest& request = *reply.mutable_original_request();
          TM_RETURN_IF_ERROR(self.Parse(bytes, request));
          reply.set_valid_host(request.host());
          if (const absl::Status status = Reflect(request, names, reply); !status.ok()) {
            reply.mutable_error_response()->set_error_code(status.raw_code());
            reply.mutable_error_response()->set_error_message(std::string(status.message()));
          }
          call.Write(reply);
        }
        return absl::OkStatus();
      });
  return methods;
}

}  // namespace tensormill::grpc_door
