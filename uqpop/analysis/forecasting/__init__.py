"""When each part of a fleet will reach its limit, how many will, and what to do about it."""

from uqpop.analysis.forecasting.backtesting import Backtest, backtest
from uqpop.analysis.forecasting.counts import Failures
from uqpop.analysis.forecasting.result import Forecast, forecast

__all__ = ["Backtest", "Failures", "Forecast", "backtest", "forecast"]
