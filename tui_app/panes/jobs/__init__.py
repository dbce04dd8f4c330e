"""The Jobs pane: the list, and the chosen job's plots and log."""
