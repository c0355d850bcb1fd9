// The threads that work on one call. They come from OpenMP's pool, which PyTorch and oneDNN share.
//
// The first launch of a call that needs a second thread opens one parallel region, and the end of
// the call closes it. The region always has qopt_get_threads() threads, however few a launch uses,
// because GNU's OpenMP ends and recreates threads whenever that number changes.
#pragma once

/// One thread's part of a launch. The calling thread is member 0.
typedef void (*qopt_member_fn)(void *context, int member, int members);

/// Runs `work` on `members` threads in the default floating-point mode, and waits for them all. It
/// uses fewer if OpenMP grants fewer, and only this thread if it is in a launch already.
void qopt_team_run(int members, qopt_member_fn work, void *context);

/// Launches between these two share one region. They may be nested, and they wake no thread.
void qopt_team_begin_call(void);
void qopt_team_end_call(void);
/// Ends the call's region early, between launches, so that a library can open regions of its own.
/// The next launch opens another.
void qopt_team_close_region(void);

/// What qopt_set_threads last chose on this thread, for putting it back.
int qopt_get_chosen_threads(void);
