// Says which file each static function with a used address is from, since such names repeat.

#include "Unit.h"

#include "llvm/ADT/SmallString.h"
#include "llvm/Support/Path.h"

namespace bulkhead {

void listFiles(Unit &U) {
  // The rest of a path depends on where the tree lies.
  constexpr size_t KeptParts = 3;
  for (Function &F : U.M) {
    const DISubprogram *Info = F.getSubprogram();
    // The code in any other section is discarded, or freed after booting.
    bool Lasts = F.getSection().empty() || F.getSection() == ".sched.text";
    if (!Info || !Lasts || !F.hasLocalLinkage() || !F.hasAddressTaken())
      continue;
    SmallString<128> Name(Info->getFilename());
    sys::path::remove_dots(Name, /*remove_dot_dot=*/true);
    SmallVector<StringRef> Parts;
    Name.str().split(Parts, '/');
    StringRef First = ArrayRef(Parts).take_back(KeptParts).front();
    U.record(".bulkhead.files", {&F, U.string(Name.substr(First.data() - Name.data()))});
  }
}

} // namespace bulkhead
