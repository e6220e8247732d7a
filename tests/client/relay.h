// Stands between a client and a server's Unix socket, to lose a reply to a request that has run.
#pragma once

#include <atomic>
#include <string>
#include <thread>

namespace tensormill::client {

// Serves one connection at a time.
class Relay {
 public:
  explicit Relay(const std::string& server_path);
  ~Relay();

  std::string address() const { return "unix:" + path_; }
  // The next reply that says it ran on the CPU is dropped, with its connection.
  void LoseNextReply() { armed_ = true; }
  int lost_replies() const { return lost_replies_; }

 private:
  void Carry(int client, int server);

  const std::string path_;
  const int listener_;
  std::atomic<bool> armed_ = false;
  std::atomic<int> lost_replies_ = 0;
  std::thread thread_;
};

}  // namespace tensormill::client
