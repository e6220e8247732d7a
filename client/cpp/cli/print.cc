#include "client/cpp/cli/print.h"

#include <algorithm>
#include <charconv>
#include <cmath>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "client/cpp/cli/files.h"
#include "kernels/core/convert.h"

namespace tensormill::cli {
namespace {

template <typename Float>
std::string Shortest(Float value) {
  if (std::isnan(value)) return "nan";  // whose sign means nothing
  char digits[32];
  return {digits, std::to_chars(std::begin(digits), std::end(digits), value).ptr};
}

// Shows at most `edge` positions at each end of an axis.
std::string FormatView(const client::View& view, int depth, int64_t edge) {
  if (view.shape().empty()) return FormatElement(view.dtype(), view.data(), 0);
  const int64_t size = view.shape()[0];
  std::vector<std::string> items;
  for (int64_t i = 0; i < size; ++i) {
    if (i == edge && size > 2 * edge) {
      items.emplace_back("...");
      i = size - edge;
    }
    items.push_back(FormatView(view.Select(0, i), depth + 1, edge));
  }
  const std::string gap = view.shape().size() == 1 ? ", " : ",\n" + std::string(depth + 1, ' ');
  return absl::StrCat("[", absl::StrJoin(items, gap), "]");
}

std::string FormatBytes(uint64_t bytes) {
  return absl::StrFormat("%.10g MiB", std::round(static_cast<double>(bytes) / 0x1p20 * 10) / 10);
}

std::string FormatNames(const std::vector<std::string>& names) {
  if (names.empty()) return "none";
  return absl::StrJoin(names, ", ",
                       [](std::string* out, const std::string& name) { *out += Printable(name); });
}

std::string FormatRoutes(const std::vector<client::Route>& routes) {
  return absl::StrJoin(routes, ", ",
                       [](std::string* out, client::Route route) { *out += RouteName(route); });
}

// A line such as "fused: steps 0, 1; steps 3, 4, 5", or nothing.
std::string FormatFused(const std::vector<std::vector<int>>& fused) {
  const auto add = [](std::string* out, const std::vector<int>& steps) {
    absl::StrAppend(out, "steps ", absl::StrJoin(steps, ", "));
  };
  return fused.empty() ? "" : absl::StrCat("fused: ", absl::StrJoin(fused, "; ", add), "\n");
}

std::string FormatTensors(const std::vector<client::ServerInfo::Network::Tensor>& tensors) {
  return absl::StrJoin(tensors, ", ", [](std::string* out, const auto& tensor) {
    absl::StrAppend(out, Printable(tensor.name), " ", ToString(tensor.type));
  });
}

std::string FormatInputs(const std::vector<client::ServerInfo::Pipeline::Input>& inputs) {
  return absl::StrJoin(inputs, ", ", [](std::string* out, const auto& input) {
    absl::StrAppend(out, Printable(input.name), " ", ToString(input.type));
    if (!input.resident.empty()) {
      absl::StrAppend(out, " (by default resident:", Printable(input.resident), ")");
    } else if (input.has_default) {
      *out += " (optional)";
    } else if (input.is_picture_file) {
      *out += " (a JPEG or PNG file)";
    }
  });
}

std::string FormatError(const client::ModelError& error) {
  return error.message + (error.old_version_serves ? " (the old version serves on)" : "");
}

// A line for each, such as "network detr (step 1): ran on cpu in 20.125 ms, in a batch of 2 calls".
std::string FormatNetworks(const std::vector<client::Execution::Network>& networks) {
  std::string text;
  for (const auto& [step, name, device, batch_size, compute] : networks) {
    absl::StrAppendFormat(
        &text, "network %s (step %d): ran on %s in %.3f ms%s\n", Printable(name), step, device,
        absl::ToDoubleMilliseconds(compute),
        batch_size > 1 ? absl::StrCat(", in a batch of ", batch_size, " calls") : "");
  }
  return text;
}

}  // namespace

std::string FormatElement(DType dtype, const void* elements, int64_t index) {
  if (dtype == DType::kBool) return LoadAs<uint64_t>(dtype, elements, index) ? "true" : "false";
  if (IsSigned(dtype)) return absl::StrCat(LoadAs<int64_t>(dtype, elements, index));
  if (IsUnsigned(dtype)) return absl::StrCat(LoadAs<uint64_t>(dtype, elements, index));
  if (dtype == DType::kFloat64) return Shortest(LoadAs<double>(dtype, elements, index));
  return Shortest(LoadAs<float>(dtype, elements, index));
}

std::string Format(const client::Array& array) {
  const int64_t count = array.type().count();
  if (count == 0) return "[]";
  if (count <= kMaxPrintedElements) return FormatView(array.view(), 0, count);
  return FormatView(array.view(), 0, array.type().rank() <= 3 ? 3 : 1);
}

std::string Format(const client::ServerInfo& info) {
  std::string text;
  const auto line = [&](const std::string& label, const auto&... parts) {
    absl::StrAppendFormat(&text, "%-21s %s\n", label + ":", absl::StrCat(parts...));
  };
  line("version", info.version);
  for (const auto& device : info.devices) {
    line("device " + device.name, device.description,
         device.name == "cpu" ? "" : absl::StrCat(", ", device.parallelism, " streams"),
         device.failure.empty() ? "" : ", out of service: ", device.failure);
  }
  for (const auto& backend : info.unused_backends) line("unused " + backend.name, backend.reason);
  line("calibrated", info.calibrated ? "yes" : "no");
  line("message limit", FormatBytes(info.max_message_bytes));
  line("memory limit", FormatBytes(info.memory_limit_bytes));
  line("resident limit", FormatBytes(info.resident_limit_bytes));
  const client::ServerInfo::Store& store = info.store;
  line("store",
       store.directory.empty() ? "off"
                               : absl::StrCat(Printable(store.directory), ", saved every ",
                                              absl::FormatDuration(store.save_interval)),
       store.failure.empty() ? "" : ", failing: ", store.failure);
  line("requests per stream", info.max_stream_requests);
  line("shared memory, read", FormatNames(info.shared_memory_read));
  line("shared memory, write", FormatNames(info.shared_memory_write));
  line("pipelines", FormatNames(info.pipelines));
  for (const auto& [name, description, inputs, outputs, failure] : info.pipeline_details) {
    line("pipeline " + Printable(name), failure.empty() ? "in service" : "out of service");
    if (!inputs.empty()) line("  inputs", FormatInputs(inputs));
    if (!outputs.empty()) line("  outputs", FormatTensors(outputs));
    if (!failure.empty()) line("  failure", failure);
  }
  if (info.networks.empty()) line("networks", "none");
  for (const auto& [name, inputs, outputs, device, failure, max_batch] : info.networks) {
    line("network " + Printable(name), device.empty() ? "out of service" : "on " + device,
         max_batch > 0 ? absl::StrCat(", in batches of up to ", max_batch, " rows") : "");
    if (!inputs.empty()) line("  inputs", FormatTensors(inputs));
    if (!outputs.empty()) line("  outputs", FormatTensors(outputs));
    if (!failure.empty()) line("  failure", failure);
  }
  for (const client::ModelError& error : info.model_errors) {
    line("broken " + Printable(error.name), FormatError(error));
  }
  return text;
}

std::string Format(const client::ReloadReport& report) {
  std::string text;
  const auto line = [&](const char* label, const std::vector<std::string>& names) {
    if (!names.empty()) absl::StrAppend(&text, label, ": ", FormatNames(names), "\n");
  };
  line("added", report.added);
  line("replaced", report.replaced);
  line("removed", report.removed);
  if (text.empty()) text = "nothing has changed\n";
  line("unloaded", report.unloaded);
  for (const client::ModelError& error : report.errors) {
    absl::StrAppend(&text, "broken: ", FormatError(error), "\n");
  }
  return text;
}

std::string Format(const std::vector<client::ResidentInfo>& residents) {
  std::string text;
  for (const client::ResidentInfo& resident : residents) {
    const bool expires = resident.ttl != absl::InfiniteDuration();
    absl::StrAppend(&text, Printable(resident.name), "\t", ToString(resident.type), "\tversion ",
                    resident.version, "\t", resident.device,
                    expires ? "\tttl " + absl::FormatDuration(resident.ttl) : "",
                    resident.transient ? "\ttransient" : "", resident.lost ? "\tlost" : "", "\n");
  }
  return text;
}

std::string Format(const std::vector<TensorType>& plan) {
  std::string text;
  for (const TensorType& type : plan) absl::StrAppend(&text, ToString(type), "\n");
  return text;
}

std::string Format(const BenchReport& report) {
  std::string text = absl::StrFormat(
      "%d requests in %.2f s: %.1f a second\n"
      "round trip in us: p50 %.0f, p90 %.0f, p99 %.0f, max %.0f\n",
      report.requests, report.seconds, report.RequestsPerSecond(), report.p50_seconds * 1e6,
      report.p90_seconds * 1e6, report.p99_seconds * 1e6, report.max_seconds * 1e6);
  for (const auto& [device, count] : report.requests_by_device) {
    absl::StrAppend(&text, count, " ran on ", device, "\n");
  }
  return text;
}

const char* RouteName(client::Route route) {
  constexpr const char* kNames[] = {"inline", "staged", "shared", "resident"};
  return kNames[static_cast<int>(route)];
}

std::string FormatExecution(const client::Response& response) {
  const client::Execution& ran = response.execution;
  const auto ms = absl::ToDoubleMilliseconds;
  return absl::StrFormat(
      "ran on %s: %s\nkernels: %s\n%s%sinputs: %s; outputs: %s\n"
      "queue %.3f ms, copy in %.3f ms, compute %.3f ms, copy out %.3f ms\n",
      ran.device, ran.reason, FormatNames(ran.kernels), FormatFused(ran.fused),
      FormatNetworks(ran.networks), FormatRoutes(response.input_routes),
      FormatRoutes(response.output_routes), ms(ran.queue), ms(ran.copy_in), ms(ran.compute),
      ms(ran.copy_out));
}

}  // namespace tensormill::cli
