"""The top-K visual tokens transformer (TVTR). Its circle losses are general, and are in `losses`."""
