// Preloaded, this makes qemu's Cortex-A72 report a Raspberry Pi 4's features. That chip was built
// without the cryptographic extension, and qemu has no switch for it.
#include <dlfcn.h>
#include <sys/auxv.h>

extern "C" unsigned long getauxval(unsigned long type) noexcept {
  const auto real = reinterpret_cast<decltype(&getauxval)>(dlsym(RTLD_NEXT, "getauxval"));
  constexpr unsigned long kPi4 = 0x887;  // fp, asimd, evtstrm, crc32 and cpuid
  return type == AT_HWCAP ? real(type) & kPi4 : real(type);
}
