"""How feedback is read, stored and merged. What it teaches is in `cfl.feedback`."""
