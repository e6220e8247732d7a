// The C++ side of tests/e2e/test_client_scenarios.py, which describes the commands. driver.py is
// the Python side. It answers each line of standard input with one line.
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <cstdio>
#include <iostream>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "client/cpp/client.h"
#include "kernels/core/convert.h"
#include "kernels/core/status_macros.h"

namespace tensormill::client {
namespace {

constexpr int64_t kSize = 100000;

Fill Constant(double value) { return {DType::kFloat32, {kSize}, value}; }

sigset_t Interrupt() {
  sigset_t signals;
  sigemptyset(&signals);
  sigaddset(&signals, SIGINT);
  return signals;
}

class Driver {
 public:
  explicit Driver(const std::string& address) : client_(address) {}

  // Returns whether this process is a child.
  bool Serve() && {
    for (std::string line; std::getline(std::cin, line) && line != "quit";) {
      const absl::StatusOr<std::string> answer = Obey(line);
      if (!answer.ok()) std::cerr << line << ": " << answer.status() << '\n';
      std::cout << answer.value_or(absl::StatusCodeToString(answer.status().code())) << '\n'
                << std::flush;
    }
    return is_child_;
  }

 private:
  absl::StatusOr<std::string> Obey(const std::string& line) {
    const std::vector<std::string> words = absl::StrSplit(line, ' ');
    const std::string& command = words[0];
    const auto number = [&](size_t i) { return std::stod(words.at(i)); };
    if (command == "mean") return Mean(number(1), static_cast<int64_t>(number(2)));
    if (command == "show") return Show();
    if (command == "count") return Count();
    if (command == "sums") return Sums(words.at(1), words.size() > 2);
    if (command == "outputs") return Outputs(static_cast<int64_t>(number(1)));
    if (command == "fork") return Fork();
    if (command == "child") return AskChild(line.substr(command.size() + 1));

    if (command == "result") {
      TM_ASSIGN_OR_RETURN(held_, client_.Reorder(Constant(number(1)), {}));
    } else if (command == "shared") {
      TM_ASSIGN_OR_RETURN(held_, client_.SharedArray(DType::kFloat32, {kSize}));
      std::ranges::fill(held_.values<float>(), number(1));
    } else if (command == "add") {
      for (float& value : held_.values<float>()) value += static_cast<float>(number(1));
    } else if (command == "drop") {
      held_ = Array();
    } else if (command == "write") {
      Request request = Write(number(1));
      if (words.size() > 2) request.Timeout(absl::Seconds(number(2)));
      TM_RETURN_IF_ERROR(client_.Run(request).status());
    } else if (command == "interrupted") {
      Stream stream = client_.OpenStream();
      TM_RETURN_IF_ERROR(stream.Send(Write(number(1))));
      const sigset_t signals = Interrupt();
      int signal = 0;
      sigwait(&signals, &signal);
      return "CANCELLED";
    } else if (command == "double") {
      const Request request = Request().Input(held_).Input(held_).Step(MapOp{}).Output("", held_);
      TM_RETURN_IF_ERROR(client_.Run(request).status());
    } else if (command == "delete") {
      TM_RETURN_IF_ERROR(client_.DeleteResident(words.at(1)));
    } else {
      return Invalid("no such command");
    }
    return "OK";
  }

  Request Write(double value) {
    return Request().Input(Constant(value)).Step(ReorderOp{}).Output("", held_);
  }

  absl::StatusOr<std::string> Mean(double value, int64_t size) const {
    const std::vector<float> x(size, static_cast<float>(value));
    TM_ASSIGN_OR_RETURN(
        const Response response,
        client_.Run(Request().Input(View(x.data(), {size})).Step(ReduceOp{ReduceKind::kMean})));
    return absl::StrCat(response.outputs.at(0).values<float>()[0],
                        response.input_routes.at(0) == Route::kStaged ? " staged" : " inline");
  }

  std::string Show() const {
    const auto [least, most] = std::ranges::minmax(held_.values<float>());
    return least == most ? absl::StrCat(least) : absl::StrCat(least, " to ", most);
  }

  absl::StatusOr<std::string> Count() const {
    Request request;
    request.Input(Resident{"count", Fill{DType::kInt32}})
        .Input(Fill{DType::kInt32, {}, 1.0})
        .Step(MapOp{})
        .Output("", ToResident{"count"});
    TM_RETURN_IF_ERROR(client_.Run(request).status());
    return "OK";
  }

  absl::StatusOr<std::string> Sums(const std::string& name, bool counts) const {
    Request request;
    request.Input("x", Resident{name}).Step(ReduceOp{.axes = {1}}, {"x"}, {"sums"}).Output("sums");
    if (counts) {
      request.Input("count", Resident{"count", Fill{DType::kInt32}})
          .Input("one", Fill{DType::kInt32, {}, 1.0})
          .Step(MapOp{}, {"count", "one"}, {"more"})
          .Output("more", ToResident{"count"});
    }
    TM_ASSIGN_OR_RETURN(const Response response, client_.Run(request));
    const Array& sums = response.outputs.at(0);
    const auto last = LoadAs<int64_t>(sums.dtype(), sums.data(), sums.type().count() - 1);
    return absl::StrCat(ToString(sums.type()), " ", last);
  }

  absl::StatusOr<std::string> Outputs(int64_t count) const {
    Request request;
    request.Input("x", Fill{DType::kInt32, {}, count});
    for (int64_t i = 0; i < count; ++i) request.Output("x", ToResident{absl::StrCat("out", i)});
    TM_RETURN_IF_ERROR(client_.Run(request).status());
    return "OK";
  }

  // The child goes on as this loop does, on the other end of a socket, and answers first.
  absl::StatusOr<std::string> Fork() {
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_STREAM, 0, ends) != 0) return absl::ErrnoToStatus(errno, "socket");
    child_ = fork();
    if (child_ < 0) return absl::ErrnoToStatus(errno, "fork");
    is_child_ = child_ == 0;
    if (is_child_) {
      dup2(ends[1], STDIN_FILENO);
      dup2(ends[1], STDOUT_FILENO);
      close(ends[0]);
    }
    close(ends[1]);
    to_child_ = ends[0];
    return is_child_ ? "OK" : HearChild();
  }

  std::string AskChild(const std::string& line) const {
    dprintf(to_child_, "%s\n", line.c_str());
    if (line != "quit") return HearChild();
    int status = 0;
    waitpid(child_, &status, 0);
    return status == 0 ? "OK" : absl::StrCat("status ", status);
  }

  std::string HearChild() const {
    std::string line;
    for (char letter = 0; read(to_child_, &letter, 1) == 1 && letter != '\n';) line += letter;
    return line;
  }

  const Client client_;
  Array held_;
  bool is_child_ = false;
  pid_t child_ = 0;
  int to_child_ = -1;
};

}  // namespace
}  // namespace tensormill::client

int main(int argc, char** argv) {
  if (argc != 2) return 2;
  const sigset_t signals = tensormill::client::Interrupt();
  pthread_sigmask(SIG_BLOCK, &signals, nullptr);
  const bool is_child = tensormill::client::Driver(argv[1]).Serve();
  // A leak checker would report what the parent's other threads held.
  if (is_child) _exit(0);
  return 0;
}
