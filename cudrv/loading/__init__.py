"""Deciding what to hand to the driver, and explaining its refusals. No driver call is made here."""
