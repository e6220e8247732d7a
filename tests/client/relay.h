// Stands between a client and a server's Unix socket, to lose a reply or a connection.
#pragma once

#include <atomic>
#include <string>
#include <thread>

namespace tensormill::client {

// Serves one connection at a time.
class Relay {
 public:
  enum class Transport : bool { kUnix, kTcp };

  explicit Relay(const std::string& server_path, Transport transport = Transport::kUnix);
  ~Relay();

  std::string address() const;
  // The next reply that says it ran on the CPU is dropped, with its connection.
  void LoseNextReply() { armed_ = true; }
  int lost_replies() const { return lost_replies_; }
  // The connection ends, but the client learns of it only once it has sent something.
  void BreakSilently() { broken_ = true; }

 private:
  void Carry(int client, int server);

  const std::string path_;
  const int listener_;
  std::atomic<bool> armed_ = false;
  std::atomic<bool> broken_ = false;
  std::atomic<int> lost_replies_ = 0;
  std::thread thread_;
};

}  // namespace tensormill::client
