#pragma once

#include "elbowroom/detail/address.hpp"

namespace elbowroom {

__extension__ using Fingerprint = unsigned __int128;

/// Tells whether a page has changed, whoever wrote to it and through whatever alias, and whether
/// the disk has given back what it was given.
///
/// Two levels of NH, the universal hash of UMAC and VMAC, on 64-bit words, under a random key that
/// never leaves the process. Two different contents of one range agree with probability at most
/// 2^-63, whatever they are. `range` is a multiple of 4 KiB, and at most a page.
Fingerprint fingerprint(AddressRange range);

/// That of a whole page of them.
Fingerprint fingerprint_of_zeros();

} // namespace elbowroom
