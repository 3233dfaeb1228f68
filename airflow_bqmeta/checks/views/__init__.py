"""Views, which are judged by the tables behind them once all of those have been judged."""
