import schedule
from work import backup, poll, report

schedule.every(5).hours.do(poll)
schedule.every().day.at("09:30").do(report)
schedule.every().sunday.at("04:00").do(backup)
