// Steers the test runtime for the length of one test.
#pragma once

#include <gtest/gtest.h>
#include <unistd.h>

#include <chrono>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <functional>
#include <string>
#include <thread>

namespace tensormill::gpu {

class WithFaults : public testing::Test {
 protected:
  WithFaults() { setenv("TENSORMILL_TESTGPU_FAULT_FILE", path_.c_str(), 1); }
  ~WithFaults() override {
    Heal();
    unsetenv("TENSORMILL_TESTGPU_DEVICES");
    unsetenv("TENSORMILL_TESTGPU_MEMORY_MIB");
    unsetenv("TENSORMILL_GPU_PIECE_BYTES");
  }

  void Inject(const std::string& fault) { std::ofstream(path_) << fault; }
  void Heal() { std::filesystem::remove(path_); }

  static bool Eventually(const std::function<bool()>& holds) {
    for (int tries = 0; tries < 20'000 && !holds(); ++tries) {
      std::this_thread::sleep_for(std::chrono::milliseconds(1));
    }
    return holds();
  }

 private:
  std::string path_ = testing::TempDir() + "tensormill-fault-" + std::to_string(getpid());
};

}  // namespace tensormill::gpu
