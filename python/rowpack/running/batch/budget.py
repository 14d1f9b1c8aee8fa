"""`max_cost` across waves and processes: the cap's figures are read from the store each time."""

from rowpack.providers.spending import Account, CostCap
from rowpack.running.batch.context import Context


def load_cap(context: Context, cap: CostCap) -> None:
    run, rows = context.session.run, context.book.database.rows
    spent = rows("SELECT total(cost) FROM calls WHERE run = ?", run)[0][0]
    reserved = context.book.reserved(context.job)
    thinking = rows(
        "SELECT max(iif(reply = '', output_tokens, reasoning_tokens)) FROM calls "
        "WHERE run = ? AND failure IS NULL",
        run,
    )[0][0]
    account = Account(spent, context.lessons.unsure, cap.max_cost if reserved is None else reserved)
    cap.resume(account, thinking)
