// The lock of the runtime's process-wide lists. fork waits for it, so a child never finds it taken.
#pragma once

/// It is not recursive, and is held only for short work on a list.
void qopt_lock_lists(void);
void qopt_unlock_lists(void);
